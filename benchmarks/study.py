"""The studies behind docs/figures.md. Each leaves its report in a folder under OUTPUT.

python -m benchmarks.study DATA OUTPUT [NAME]...
DATA holds simulated/plain-plate and real/aluminium-plate.
"""

import argparse
import time
from pathlib import Path

from zone_training.cli import main as edge_train
from zone_training.options import KIND_METHODS

NAMES = ("lead-break", "impact", "aluminium", "kinds")


def arguments_of(name: str, data: Path) -> list[object]:
    plain, aluminium = data / "simulated/plain-plate", data / "real/aluminium-plate"
    if name == "aluminium":  # pooled for this report only: nothing is chosen on it
        return ["--hits", aluminium / "calibration.npz", aluminium / "test.npz"]
    if name == "kinds":
        hits = [
            plain / f"{file}.npz" for file in ("centres-lead-break", "centres-impact", "calibration-noise")
        ]
        tests = [plain / f"field-{kind}.npz" for kind in ("lead-break", "impact", "noise")]
        return ["--hits", *hits, "--test", *tests, "--kind-method", *KIND_METHODS, "--ica"]
    tests = [plain / f"field-{kind}.npz" for kind in ("lead-break", "impact", "crack")]
    return ["--site", plain / "site.toml", "--hits", plain / f"centres-{name}.npz", "--test", *tests]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="NAME", help=", ".join(NAMES))
    options = parser.parse_args()
    for name in options.names:
        start_s, start_cpu_s = time.perf_counter(), time.process_time()
        if status := edge_train(
            list(map(str, ["study", *arguments_of(name, options.data), "-o", options.output / name]))
        ):
            raise SystemExit(status)
        wall_s, cpu_s = time.perf_counter() - start_s, time.process_time() - start_cpu_s
        print(f"{name}: {wall_s:.0f} s, {cpu_s:.0f} s of CPU\n", flush=True)


if __name__ == "__main__":
    main()
