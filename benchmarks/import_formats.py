"""Import files that real instruments saved, and compare with their own libraries or their text.

python -m benchmarks.import_formats DATA, where DATA/formats holds the files and DATA/real/cfrp-panel the
labelled hits. It exits with 1 if any check fails.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import MistrasDTA
import numpy as np
import soundfile
import vallenae
from nptdms import TdmsFile
from scipy.io import loadmat

from aezone import load_hits
from benchmarks.timing import print_header, print_row, run

IMPORT = [sys.executable, "-m", "zone_training.hit_tool.cli", "import"]


def columns(path: Path, skip: int, *used: int, delimiter: str = ",") -> np.ndarray:
    return np.loadtxt(path, delimiter=delimiter, skiprows=skip, usecols=used, ndmin=2).T


def vallen_records(path: Path, work: Path) -> list[np.ndarray]:
    with vallenae.io.TraDatabase(str(shutil.copy(path, work))) as database:
        return [record.data for record in sorted(database.iread(), key=lambda record: record.channel)]


def cases(formats: Path, work: Path) -> list[tuple]:
    """Files and options; then a part of the message, or the rate, the shape and each record's volts."""
    scope, other, aewin = formats / "oscilloscope", formats / "other", sorted((formats / "aewin").iterdir())
    old_dta = formats / "mistras" / "210527-CH1-15.DTA"
    # The file's preamplifiers have 60 dB, which MistrasDTA leaves in.
    at_sensor = [MistrasDTA.get_waveform_data(row)[1] / 1000 for row in MistrasDTA.read_bin(old_dta)[1]]
    tdms = [channel[:] for channel in TdmsFile.read(other / "raw1.tdms").groups()[0].channels()]
    sample = formats / "vallen" / "sample.tradb"
    return [
        ("vallen/sample.pridb", (5e6, (1, 4, 103488), vallen_records(sample, work))),
        ("mistras/210527-CH1-15.DTA", (1e7, (8, 5, 3072), at_sensor)),
        ("mistras/260114-4ch-1para.DTA", "scale is not supported"),
        ("mistras/260114-4ch-1para.DTA --volts-per-count 3e-6 --gain-db 0", (5e6, (40, 4, 5120), [])),
        ("aewin", (5e6, (1, 4, 5120), [columns(path, 12, 0)[0] for path in aewin])),
        ("oscilloscope/DS1054Z-A.csv", (2e9, (1, 4, 1200), columns(scope / "DS1054Z-A.csv", 2, 1, 2, 3, 4))),
        ("oscilloscope/DS1102E-B.csv", (5e7, (1, 1, 600), columns(scope / "DS1102E-B.csv", 2, 1))),
        ("oscilloscope/F0000CH1.CSV", (250, (1, 1, 2500), columns(scope / "F0000CH1.CSV", 0, 4))),
        ("oscilloscope/Wellenform.csv", (781250, (1, 1, 7817), columns(scope / "Wellenform.csv", 3, 1))),
        (
            "oscilloscope/PicoScopeData.txt",
            (381.47, (1, 2, 50), columns(scope / "PicoScopeData.txt", 3, 1, 2, delimiter="\t")),
        ),
        ("other/raw1.tdms", (5e4, (1, 7, 2000), tdms)),
        ("other/LL.wav", "--volts-per-count"),
        (
            f"other/LL.wav --volts-per-count {2**-15}",
            (44100, (1, 1, 34936), [soundfile.read(other / "LL.wav")[0]]),
        ),
        ("other/EPOT_300_275.mat", "--sample-rate-hz"),
        (
            "other/EPOT_300_275.mat --sample-rate-hz 1e8 --volts-per-count 1",
            (1e8, (1, 4, 20000), loadmat(other / "EPOT_300_275.mat")["num_data"].T[1:]),
        ),
        ("other/good-two-timestep.txt", "holds no waveform"),
    ]


def check(formats: Path, output: Path, arguments: str, expected: str | tuple) -> bool:
    done = subprocess.run(
        [*IMPORT, *arguments.split(), "-o", output], cwd=formats, capture_output=True, text=True
    )
    if isinstance(expected, str) or done.returncode:
        is_right, outcome = done.returncode == 1 and str(expected) in done.stderr, done.stderr.strip()
    else:
        hits, (rate_hz, shape, references) = load_hits(output), expected
        records = hits.waveforms.reshape(-1, hits.samples) * hits.acquisition.volts_per_count
        is_right = (hits.acquisition.sample_rate_hz, hits.waveforms.shape) == (rate_hz, shape) and all(
            np.allclose(record[: len(reference)], reference, rtol=1e-5, atol=0)
            for record, reference in zip(records[records.any(axis=1)], references, strict=len(references) > 0)
        )
        outcome = done.stdout.splitlines()[0].partition(": ")[2]
    print_row(arguments, "right" if is_right else "WRONG", outcome)
    return is_right


def check_lead_breaks(data: Path, work: Path) -> bool:
    """These 9 lead breaks are not in test.npz, so a model fitted on that has not seen them."""
    stem, panel = data / "formats" / "vallen" / "PLBS8_QI090_PT1", data / "real" / "cfrp-panel" / "test.npz"
    output = work / "breaks.npz"
    run("edge-hits", "import", f"{stem}.pridb", "--labels", f"{stem}.labels.csv", "-o", output)
    run("edge-train", "fit", "--hits", panel, "-o", work / "model")
    run("edge-export", "--int8", work / "model", "-o", work / "model.aez")
    located = run("edge-node", "locate", work / "model.aez", output).output
    hits, known = load_hits(output), load_hits(panel)
    zones = dict(zip(map(tuple, known.xy_mm.tolist()), known.zone.tolist(), strict=True))
    pairs = [
        (json.loads(line), zones[tuple(xy)])
        for line, xy in zip(located.splitlines(), hits.xy_mm.tolist(), strict=True)
    ]
    best, given = (sum(hit[name] == zone for hit, zone in pairs) for name in ("best_zone", "zone"))
    print(f"{stem.name}: best_zone is right for {best} of {len(hits)}, and zone for {given}")
    return hits.waveforms.shape[:2] == (9, 8) and best == 9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data.resolve()
    print_header("Files and options", "Check", "Outcome")
    with tempfile.TemporaryDirectory() as name:
        work, formats = Path(name), data / "formats"
        results = [check(formats, work / "hits.npz", *case) for case in cases(formats, work)]
        print()
        results.append(check_lead_breaks(data, work))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
