"""Time and peak memory of edge-hits, load_hits and save_hits, on synthetic hits.

python -m benchmarks.hits_speed. It needs 5 GB of disk. Sizes are hits × channels × samples.
"""

import shlex
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import soundfile
from nptdms import ChannelObject, TdmsWriter
from scipy.io import savemat

from aezone import Acquisition, Hits, save_hits
from benchmarks.timing import measure, print_header
from tests.instruments import aewin_text, dta_bytes

# Hits, channels, samples and zones: few hits, the usual size, and then ten times each in turn.
SIZES = (
    (100, 1, 1024, 9),
    (10_000, 1, 1024, 9),
    (100_000, 1, 1024, 90),
    (10_000, 10, 1024, 9),
    (10_000, 1, 10_240, 9),
)
RATE_HZ, PRETRIGGER, MODES = 2_000_000, 128, 24
SCALE = "--volts-per-count 1e-6"
CUT = f"{SCALE} --cut --rearm-s 1e-4 --samples 1024 --threshold-db 40"
ON_EVERY_SIZE = {
    "load_hits": "python -c \"import aezone; aezone.load_hits('made.npz')\"",
    "load_hits, save_hits": "python -c \"from aezone import *; save_hits('out.npz', load_hits('made.npz'))\"",
    "show": "edge-hits show made.npz",
    "cluster": "edge-hits cluster made.npz",
    "export CSV": "edge-hits export made.npz -o made.csv",
    "export Vallen": "edge-hits export made.npz -o made.tradb",
    "import Vallen, with labels": "edge-hits import made.tradb --labels made.csv -o out.npz",
}
ON_SHORT_SINGLE_RECORDS = {
    "cluster by k-means": "edge-hits cluster made.npz --method k-means",
    "import a hit file": "edge-hits import made.npz -o out.npz",
    "import Mistras": "edge-hits import made.dta -o out.npz",
    "import NumPy floats": f"edge-hits import made.npy --sample-rate-hz {RATE_HZ} {SCALE} -o out.npz",
    "import MATLAB": f"edge-hits import made.mat --axes hits,samples {SCALE} -o out.npz",
    "import and cut WAV": f"edge-hits import made.wav {CUT} -o out.npz",
    "import and cut TDMS": f"edge-hits import made.tdms {CUT} -o out.npz",
    "import a scope's CSV file a hit": "edge-hits import scope -o out.npz",
    "import an AEwin file for a tenth of the hits": "edge-hits import aewin -o out.npz",
}


def synthetic_hits(count, channels, samples, zones):
    """Each zone has its own mix of some decaying modes, and each hit varies that."""
    rng, zone = np.random.default_rng(0), np.arange(count) % zones
    after = np.maximum(np.arange(samples) - PRETRIGGER, 0)
    turn, decay = rng.uniform((0.15, 0.03), (1.3, 0.12), (MODES, 2)).T[..., None]
    modes = np.sin(turn * after) * np.exp(-after / (decay * samples))
    mixes = rng.normal(size=(zones, channels, MODES)) ** 3
    counts = np.empty((count, channels, samples), np.int16)
    for rows in np.array_split(np.arange(count), 100):
        rings = (mixes[zone[rows]] + rng.normal(0, 0.3, (len(rows), channels, MODES))) @ modes
        rings *= 10 ** rng.uniform(2.7, 4.2, (len(rows), 1, 1)) / np.abs(rings).max(axis=2, keepdims=True)
        counts[rows] = rings + 3 * rng.standard_normal(rings.shape, np.float32)
    acquisition = Acquisition(RATE_HZ, 1e-6, PRETRIGGER, 40.0)
    return Hits(counts, acquisition, zone=(zone + 1).astype(str), time_s=1 + np.arange(count) / 10)


def write_instrument_files(hits):
    records, times_s = hits.waveforms[:, 0], hits.time_s.tolist()
    np.save("made.npy", records.astype(np.float32))
    savemat("made.mat", {"records": records, "fs": RATE_HZ})
    soundfile.write("made.wav", records.ravel(), RATE_HZ)
    with TdmsWriter("made.tdms") as file:
        for part in np.array_split(records.ravel(), len(records) // 100):
            file.write_segment([ChannelObject("test", "sensor", part, {"wf_increment": 1 / RATE_HZ})])
    timed = [(time_s, 1, record) for time_s, record in zip(times_s, records, strict=True)]
    Path("made.dta").write_bytes(dta_bytes(timed))
    # Formatting every record would take longer than reading it, so the text files repeat a few.
    scope = [
        "Time,Channel A\n(us),(mV)\n\n"
        + "".join(f"{(at - PRETRIGGER) / 2},{count / 1000}\n" for at, count in enumerate(record.tolist()))
        for record in records[:100]
    ]
    aewin = [aewin_text(1, 0, record * 1e-6) for record in records[:100]]
    for folder, texts, step in (("scope", scope, 1), ("aewin", aewin, 10)):
        Path(folder).mkdir()
        for row, time_s in enumerate(times_s[::step]):
            text = texts[row % len(texts)].replace("TEST: 0.0000000", f"TEST: {time_s:.7f}")
            Path(folder, f"{row}.csv").write_text(text)


def prepare(size):
    """Writes the inputs into the working folder, and returns the jobs."""
    hits = synthetic_hits(*size)
    save_hits("made.npz", hits)
    if size[1:3] != (1, 1024):
        return ON_EVERY_SIZE
    write_instrument_files(hits)
    return ON_EVERY_SIZE | ON_SHORT_SINGLE_RECORDS


def main():
    print_header()
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            for job, command in prepare(size).items():
                measure(job, "{:,} × {} × {:,}, {} zones".format(*size), *shlex.split(command))


if __name__ == "__main__":
    main()
