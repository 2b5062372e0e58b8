"""edge-node locate"""

import json
import sys
from pathlib import Path

from edge.bundle import load_bundle
from edge.conversion import MismatchError
from edge.locator import Locator
from edge.node.fit import differences
from edge.node.messages import say
from firmware_bridge.errors import UserError
from firmware_bridge.hit_file import load_hits

_LINES_AT_ONCE = 640


def locate_file(bundle: Path, path: Path, runtime: str | None) -> None:
    locator, hits = Locator(load_bundle(bundle), runtime), load_hits(path)
    try:
        locator.locate(hits[:1])  # a file's hits all fit or none does, so a refusal comes before any output
    except MismatchError as error:
        raise UserError(f"{path} does not fit {bundle}: {error}") from None
    if difference := differences(hits.acquisition, locator.card):
        say(f"{path}: {difference}")
    if not hits.acquisition.calibrated:
        say(f"{path}: its amplitudes and energies are uncalibrated, as they include an unknown gain")
    for start in range(0, len(hits), _LINES_AT_ONCE):
        located = locator.locate(hits[start : start + _LINES_AT_ONCE])
        sys.stdout.write("".join([f"{json.dumps(hit)}\n" for hit in located]))
