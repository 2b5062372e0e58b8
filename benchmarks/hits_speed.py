"""Time and peak memory of edge-hits on many synthetic hits of three kinds.

python benchmarks/hits_speed.py [--hits 100000] [--samples 2048] [--text-files]. It needs 5 GB of disk.
"""

import argparse
import os
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import soundfile
from scoring import run

from aezone import Acquisition, Hits, save_hits

KINDS = 3


def make_inputs(work: Path, count: int, samples: int, has_text_files: bool) -> None:
    rng, counts = np.random.default_rng(0), np.empty((count, 1, samples), np.int16)
    after = np.maximum(np.arange(samples, dtype=np.float32) - 128, 0)
    for start in range(0, count, 1000):
        kind = (np.arange(start, min(count, start + 1000)) % KINDS)[:, None]
        turn, decay, peak = rng.uniform((0.9, 50, 500), (1.1, 150, 9000), (len(kind), 3)).T[..., None]
        ring = np.sin((0.4 * (kind + 1) * turn).astype("f4") * after) * np.exp(-after / decay.astype("f4"))
        counts[start : start + 1000, 0] = peak * ring + 3 * rng.standard_normal(ring.shape, np.float32)
    times_s = 1 + np.arange(count) / 10
    save_hits(work / "made.npz", Hits(counts, Acquisition(2e6, 1e-6, 128, 40.0), time_s=times_s))
    np.save(work / "floats.npy", counts[:, 0].astype(np.float32))
    soundfile.write(work / "long.wav", counts.ravel(), 2_000_000)
    rows = (f"{time_s:.7f},{row % KINDS + 1}\n" for row, time_s in enumerate(times_s))
    (work / "labels.csv").write_text("time_s,zone\n" + "".join(rows))
    if not has_text_files:
        return
    (work / "scope").mkdir()
    samples_text = "".join(f"{at / 2 - 64},{value / 1000}\n" for at, value in enumerate(counts[0, 0, :1024]))
    for number in range(count):
        (work / "scope" / f"{number}.csv").write_text(f"Time,Channel A\n(us),(V)\n\n{samples_text}")


def measure(arguments: str) -> None:
    done = run("zone_training.hit_tool.cli", *arguments.split())
    result = done.output.splitlines()[0][:60]
    print(f"| `{arguments}` | {done.seconds:.1f} | {done.peak_gb * 1000:.0f} | {result} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hits", type=int, default=100_000)
    parser.add_argument("--samples", type=int, default=2048)
    parser.add_argument("--text-files", action="store_true", help="also a CSV file per hit; takes minutes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, chdir(name):
        work = Path(name)
        # In a child, since the peak memory of a process that this one starts counts from this one's.
        if not (child := os.fork()):
            make_inputs(work, options.hits, options.samples, options.text_files)
            os._exit(0)
        os.waitpid(child, 0)
        print("| edge-hits | s | Peak MB | Result |\n|---|---|---|---|")
        for arguments in (
            "--help",
            "export made.npz -o made.csv",
            "export made.npz -o made.tradb",
            "import made.tradb --labels labels.csv -o hits.npz",
            "show hits.npz",
            "import floats.npy --sample-rate-hz 2e6 --volts-per-count 1e-6 -o hits.npz",
            "import long.wav --volts-per-count 1e-6 --cut --rearm-s 1e-4 --samples 1024 -o hits.npz",
            *["import scope -o hits.npz"] * options.text_files,
            "cluster made.npz",
            "cluster made.npz --method k-means",
        ):
            measure(arguments)


if __name__ == "__main__":
    main()
