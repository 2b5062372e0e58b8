"""Which files to read, and with what."""

import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path

from edge.schema import require
from firmware_bridge.errors import UserError
from zone_training.importers.capture import Capture, ImportOptions
from zone_training.progress import say

Reader = Callable[[Path, ImportOptions], Iterator[Capture]]

# Modules are named, not imported, since each brings a library that takes a while to load.
_READERS = {
    ".tradb": ("vallen", "read"),
    ".dta": ("mistras", "read"),
    ".tdms": ("streams", "read_tdms"),
    **dict.fromkeys((".wav", ".flac"), ("streams", "read_wav")),
    **dict.fromkeys((".npy", ".npz", ".mat"), ("arrays", "read")),
    **dict.fromkeys((".csv", ".txt", ".tsv", ".dat"), ("text", "read")),
}
_SYSTEM_ERRORS = (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ENOSPC, errno.EDQUOT, errno.EIO)
_NOT_RECORDINGS = re.compile(r"\.|(readme|licen[cs]e|notes?)\b", re.IGNORECASE)
_NUMBERS = re.compile(r"(\d+)")


def find_files(given: list[Path], output: Path, labels: Path | None) -> list[Path]:
    """The files in the order given, each once. A folder stands for its recordings."""
    table, own = labels and os.path.realpath(labels), os.path.realpath(output)
    found: dict[str, Path] = {}
    for path in given:
        require(path.exists(), f"{path}: no such file or folder")
        files = _inside(path) if path.is_dir() else [(file := _recording(path), os.path.realpath(file))]
        for file, real in files:
            if real != table and (real != own or file == path):
                found.setdefault(real, file)
    require(found, f"{given[0]}: it holds no recordings; their names end in {', '.join(_READERS)}")
    return list(found.values())


def read(path: Path, options: ImportOptions) -> Iterator[Capture]:
    return _reader(path.suffix.lower())(path, options)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn what goes wrong with a file into a message that starts with its name."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    except Exception as error:  # each library has errors of its own for damaged bytes
        if isinstance(error, ImportError) or (isinstance(error, OSError) and error.errno in _SYSTEM_ERRORS):
            raise
        raise UserError(f"{path}: damaged, or not what its name says ({error}); save it again") from None


@cache
def _reader(ending: str) -> Reader:
    module, function = _READERS[ending]
    return getattr(import_module(f"{__package__}.{module}"), function)


def _inside(top: Path) -> list[tuple[Path, str]]:
    """Each recording under a folder, with its real path. Resolving a path is slow, so only links are."""
    files, endings, folders = [], set(), [top]
    for folder in folders:
        if not os.access(folder, os.R_OK | os.X_OK):
            say(f"{folder}: passed over, as it cannot be read")
            continue
        real = os.path.realpath(folder)
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(folder / entry.name)
                elif entry.is_file() and not _NOT_RECORDINGS.match(entry.name):
                    endings.add(ending := (path := folder / entry.name).suffix.lower())
                    if ending in _READERS:
                        plain = f"{real}{os.sep}{entry.name}"
                        files.append((path, os.path.realpath(path) if entry.is_symlink() else plain))
    if others := endings - {*_READERS, ".pridb", ".tdms_index"}:
        say(f"{top}: passed over files that end in {', '.join(sorted(each or 'nothing' for each in others))}")
    return sorted(files, key=lambda file: _natural_order(file[0]))


def _natural_order(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in _NUMBERS.split(str(path).casefold())]


def _recording(path: Path) -> Path:
    if path.suffix.lower() == ".pridb":
        waveforms = path.with_suffix(".tradb" if path.suffix.islower() else ".TRADB")
        require(
            waveforms.exists(), f"{path}: a pridb holds no waveforms, and {waveforms.name} is not beside it"
        )
        return waveforms
    require(path.suffix.lower() in _READERS, f"{path}: unknown format; import reads {', '.join(_READERS)}")
    return path
