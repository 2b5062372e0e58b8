"""Time and memory of edge-export, of edge-demo, and of locating on each runtime.

python -m benchmarks.export_speed [MODEL_FOLDER]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge.bundle import load_bundle
from edge.locator import Locator
from edge.runtimes import RUNTIMES
from export.demo_story import DATA
from export.model_folder import load_model, save_model
from export.verify import latency_us

# The kernel's own high-water mark: that of getrusage carries over from the parent process.
PEAK = """
import atexit, sys
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
"""
EXPORT = "from export.cli import main; sys.exit(main())"
DEMO = "from export.demo import main; sys.exit(main())"
START = """
from edge.bundle import load_bundle
from edge.locator import Locator
Locator(load_bundle(sys.argv[1]), sys.argv[2])
"""


def measure(title: str, code: str, *arguments: object) -> None:
    start = time.perf_counter()
    command = [sys.executable, "-c", PEAK + code, *map(str, arguments)]
    peak_kb = int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()[-1])
    print(f"{title:<44}{time.perf_counter() - start:7.2f} s{peak_kb / 1e3:6.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", type=Path, default=DATA / "model")
    source = parser.parse_args().model
    model = load_model(source)
    many = model.hits[np.arange(10 * len(model.hits)) % len(model.hits)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_model(folder / "large", replace(model, hits=many))
        measure("edge-export --help", EXPORT, "--help")
        measure("edge-demo", DEMO)
        for runtime in RUNTIMES:
            bundle = folder / f"{runtime}.aez"
            for path, count in ((folder / "large", len(many)), (source, len(model.hits))):
                options = ["--int8", path, "--format", runtime, "-o", bundle]
                measure(f"edge-export to {runtime}, {count} hits", EXPORT, *options)
            measure(f"start and known answers on {runtime}", START, bundle, runtime)
            locator = Locator(load_bundle(bundle), runtime)
            print(f"  bundle {bundle.stat().st_size / 1e3:.0f} kB")
            for count in (1, 32, 3000):
                print(f"  locate {count} at once: {latency_us(locator, model.hits, count, 1):.0f} µs a hit")


if __name__ == "__main__":
    main()
