"""Results that took minutes, kept under a hash of all that they depend on. Safe to delete."""

import hashlib
import os
import zipfile
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from firmware_bridge.files import write_whole

_RECIPE_VERSION = 1  # raise it when the solver, the synthesis or the network changes
_LIMIT_BYTES = 4 << 30

Arrays = dict[str, Any]


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "aezone"
    return Path(os.environ.get("AEZONE_CACHE") or default)


def cache_path(name: str, inputs: object) -> Path:
    return cache_folder() / f"{name}-{_digest((_RECIPE_VERSION, inputs))[:24]}.npz"


def cached(path: Path, compute: Callable[[], Arrays]) -> Arrays:
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        path.touch()
        return arrays
    except (FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError):
        pass
    arrays = compute()
    with write_whole(path) as output:
        np.savez(output, **arrays)
    _prune(path)
    return arrays


def _prune(newest: Path) -> None:
    total_bytes = 0
    ours = newest.parent.glob(f"*-{'[0-9a-f]' * 24}.npz")
    for path in sorted(ours, key=lambda path: -path.stat().st_mtime):
        total_bytes += path.stat().st_size
        if total_bytes > _LIMIT_BYTES and path != newest:
            path.unlink(missing_ok=True)


def _digest(value: object) -> str:
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, np.ndarray):
        content = repr(value.shape).encode() + value.tobytes()
    elif isinstance(value, list | tuple):
        content = " ".join(map(_digest, value)).encode()
    else:
        content = repr(value).encode()
    return hashlib.sha256(content).hexdigest()
