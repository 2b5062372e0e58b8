"""Load hits and locate them (docs/python.md)."""

from pathlib import Path

from edge.bundle import load_bundle
from edge.conversion import MismatchError
from edge.locator import Locator
from firmware_bridge.errors import UserError
from firmware_bridge.hit_file import load_hits, save_hits
from firmware_bridge.hits import Acquisition, Hits

__all__ = [
    "Acquisition",
    "Hits",
    "Locator",
    "MismatchError",
    "UserError",
    "load_hits",
    "load_locator",
    "save_hits",
]


def load_locator(bundle: Path | str, runtime: str | None = None) -> Locator:
    """Open a bundle, and check that the runtime gives its known answers."""
    return Locator(load_bundle(bundle), runtime)
