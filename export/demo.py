"""edge-demo: export a packaged model, replay simulated hits to a real node, and show what it reports."""

import argparse
import sys
from collections.abc import Sequence

from export.cli import require_export_libraries
from firmware_bridge.errors import run_command


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "edge-demo",
        description="Export a packaged model, replay simulated hits to a real node over a pseudo-terminal, "
        "and show what it reports. It needs no hardware and leaves no files.",
    )
    parser.parse_args(argv)
    return run_command(parser.prog, _demonstrate)


def _demonstrate() -> None:
    require_export_libraries()
    from export.demo_story import tell

    tell()


if __name__ == "__main__":
    sys.exit(main())
