"""Which files to read, and with what."""

import errno
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from edge.schema import require
from firmware_bridge.errors import UserError
from zone_training.importers.capture import Capture, ImportOptions, say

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


def find_files(given: list[Path], skipped: list[Path]) -> list[Path]:
    """The files in the order given, each once. A folder stands for its recordings, but for `skipped`."""
    skipped = [path.resolve() for path in skipped]
    found: dict[Path, Path] = {}
    for path in given:
        require(path.exists(), f"{path}: no such file or folder")
        for file in _inside(path) if path.is_dir() else [_recording(path)]:
            if (real := file.resolve()) not in skipped or file == path:
                found.setdefault(real, file)
    require(found, f"{given[0]}: it holds no recordings; their names end in {', '.join(_READERS)}")
    return list(found.values())


def read(path: Path, options: ImportOptions) -> Iterator[Capture]:
    module, function = _READERS[path.suffix.lower()]
    reader: Reader = getattr(import_module(f"{__package__}.{module}"), function)
    return reader(path, options)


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


def _inside(folder: Path) -> list[Path]:
    files = [path for path in folder.rglob("*") if path.is_file() and not _NOT_RECORDINGS.match(path.name)]
    if others := {path.suffix.lower() for path in files} - {*_READERS, ".pridb", ".tdms_index"}:
        endings = ", ".join(sorted(each or "nothing" for each in others))
        say(f"{folder}: passed over files that end in {endings}")
    return sorted((path for path in files if path.suffix.lower() in _READERS), key=_natural_order)


def _natural_order(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path).casefold())]


def _recording(path: Path) -> Path:
    if path.suffix.lower() == ".pridb":
        waveforms = path.with_suffix(".tradb" if path.suffix.islower() else ".TRADB")
        require(
            waveforms.exists(), f"{path}: a pridb holds no waveforms, and {waveforms.name} is not beside it"
        )
        return waveforms
    require(path.suffix.lower() in _READERS, f"{path}: unknown format; import reads {', '.join(_READERS)}")
    return path
