"""Board profiles (boards/*.toml): what a board can run, and the node's defaults on it."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from edge.schema import read_toml, require, suggestion

PROFILES = Path(__file__).resolve().parents[1] / "boards"
_DEVICE_MODEL = Path("/proc/device-tree/model")


@dataclass(frozen=True)
class Board:
    title: str
    runtimes: tuple[Literal["onnx", "tflite"], ...]  # those that exist for it, the quickest first
    max_batch_hits: int  # the most that the node takes on at once, which bounds an alert's delay
    store_limit_mb: int
    max_network_mb: float  # `edge-export --board` refuses a larger network
    device_models: tuple[str, ...] = ()  # how the name in its device tree starts
    name: str = ""  # the file's


def board_names() -> list[str]:
    return sorted(path.stem for path in PROFILES.glob("*.toml"))


def load_board(name: str) -> Board:
    name, names = name.strip().lower(), board_names()
    require(name in names, f"there is no board '{name}'; {suggestion(name, names)}")
    return replace(read_toml(Board, PROFILES / f"{name}.toml"), name=name)


def detect_board() -> Board:
    """The profile of this computer."""
    model = _DEVICE_MODEL.read_text(errors="replace") if _DEVICE_MODEL.exists() else ""
    return board_for(model, is_64_bit=sys.maxsize > 1 << 32)


def board_for(device_model: str, is_64_bit: bool) -> Board:
    # The pointer width decides: a 32-bit system on a 64-bit kernel also calls itself aarch64.
    if not is_64_bit:
        return load_board("32-bit")
    for board in map(load_board, board_names() if device_model else ()):
        if device_model.startswith(board.device_models):
            return board
    return load_board("generic")
