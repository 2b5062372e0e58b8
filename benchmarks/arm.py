"""Installs the node on emulated ARM boards, feeds it an emulated stream, and compares with this computer.

    python -m benchmarks.arm [--hits N] [--model FOLDER] [--hit-file FILE] [--system NAME] [--keep FOLDER]

It needs Debian Bookworm with qemu-user-static. Emulation shows correctness, and says nothing of speed.
"""

import argparse
import math
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.arm_system import SYSTEMS, install_node, run
from edge.bundle import load_bundle
from edge.locator import Locator
from export.command import run_export
from export.demo_story import DATA
from export.replay import replay
from firmware_bridge.errors import run_command
from firmware_bridge.hit_file import load_hits

TARGET = 0.99
VERSIONS = """
from importlib import import_module
from edge.boards import detect_board
from edge.runtimes import RUNTIMES, installed_package
packages = ["numpy", *filter(None, map(installed_package, RUNTIMES))]
versions = [f"{name} {import_module(name).__version__}" for name in packages]
print(f"profile {detect_board().name}", *versions, sep=", ")
"""


def compare(options: argparse.Namespace, folder: Path) -> int:
    bundle = folder / "model.aez"
    run_export(options.model, bundle, formats=["onnx", "tflite"])
    hits = load_hits(options.hit_file)[: options.hits]
    failures = 0
    for name in options.system or SYSTEMS:
        system, commands = SYSTEMS[name], folder / name / "root/opt/aezone/current/bin"
        if not commands.exists():
            install_node(system, folder / name)
        print(
            f"{system.title} (emulated): {run(commands / 'python', '-I', '-c', VERSIONS).strip()}", flush=True
        )
        for runtime in system.runtimes:
            here = Locator(load_bundle(bundle), runtime).locate(hits)
            messages = replay(
                bundle,
                options.hit_file,
                len(hits),
                emulator_options=["--rate", "0"],
                node_options=["--runtime", runtime],
                node=[str(commands / "edge-node")],
                limit_s=1200,
            )
            there = [payload for topic, payload in messages if topic == "hit"]
            pairs = list(zip(here, there, strict=True))
            same = sum((a["zone"], a["best_zone"]) == (b["zone"], b["best_zone"]) for a, b in pairs)
            features = sum(
                all(
                    math.isclose(a[key], b[key], rel_tol=1e-5)
                    for key in ("amplitude_db", "counts", "energy_eu")
                )
                for a, b in pairs
            )
            shift = max(abs(a["confidence"] - b["confidence"]) for a, b in pairs)
            passed = same >= TARGET * len(hits) and features == len(hits)
            failures += not passed
            print(
                f"  {runtime:<7} same zone {same}/{len(hits)}, same features {features}/{len(hits)}, "
                f"confidence within {shift:.4f}: {'ok' if passed else 'FAILED'}",
                flush=True,
            )
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", type=Path, default=DATA / "model")
    parser.add_argument("--hit-file", type=Path, default=DATA / "hits.npz")
    parser.add_argument("--hits", type=int, help="only the first so many")
    parser.add_argument("--system", action="append", choices=SYSTEMS)
    parser.add_argument("--keep", type=Path, help="a folder to install into, and to use as it is next time")
    options = parser.parse_args()
    os.environ.pop("PYTHONPATH", None)  # the board must run what was installed on it
    os.environ["PYTHON"] = sys.executable
    os.environ["PIP_NO_COMPILE"] = "0"  # pip reads this as "do not compile", which saves minutes
    with tempfile.TemporaryDirectory() as folder:
        return run_command("arm", lambda: compare(options, (options.keep or Path(folder)).resolve()))


if __name__ == "__main__":
    sys.exit(main())
