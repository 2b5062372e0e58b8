"""Reading and writing hit files (docs/formats.md)."""

import difflib
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from firmware_bridge.errors import UserError
from firmware_bridge.files import write_whole
from firmware_bridge.hit_arrays import FORMAT_VERSION, KEYS, blocks, checked_samples, outline_of
from firmware_bridge.hits import COLUMNS, Hits

MAX_UNPACKED_BYTES = 8 << 30
# What zipfile raises on damaged bytes.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)

Unpack = Callable[[IO[bytes]], np.ndarray]  # reads an .npy file to its end


def load_hits(path: Path | str) -> Hits:
    """Read and check a hit file. Nothing in it is unpickled."""
    return read_hits(path, read_whole)


def read_hits(path: Path | str, unpack: Unpack | None) -> Hits:
    """The samples come last, so that other faults are told at once. With no `unpack` they read as zeros."""
    try:
        with _opened(Path(path)) as archive:
            names = _names_by_key(archive)
            readers = dict.fromkeys(names, read_whole) | {"waveforms": _blank}
            hits = outline_of({key: _read(archive, name, readers[key]) for key, name in names.items()})
            if unpack is None:
                return hits
            return replace(hits, waveforms=checked_samples(_read(archive, names["waveforms"], unpack)))
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def save_hits(path: Path | str, hits: Hits) -> None:
    save_in_parts(path, hits, blocks(hits.waveforms))


def save_in_parts(path: Path | str, outline: Hits, parts: Iterable[np.ndarray]) -> None:
    """Save `outline` with the waveforms in `parts`; its own give only the shape and the type."""
    values: dict[str, Any] = {"format_version": FORMAT_VERSION} | asdict(outline.acquisition)
    values |= {name: getattr(outline, name) for name in COLUMNS}
    dtype = outline.waveforms.dtype
    header = {"descr": dtype.str, "fortran_order": False, "shape": outline.waveforms.shape}
    # Deflating floats takes far longer than writing them, and saves a tenth.
    method = zipfile.ZIP_STORED if dtype.kind == "f" else zipfile.ZIP_DEFLATED
    with write_whole(Path(path)) as file, zipfile.ZipFile(file, "w", method, compresslevel=1) as archive:
        with archive.open("waveforms.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, header)
            for part in parts:
                member.write(part.astype(dtype, copy=False).tobytes())
        for key, value in values.items():
            if value is not None:
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.asarray(value), allow_pickle=False)


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """An .npy file's shape, whether it is in Fortran order, and its type."""
    is_first = np.lib.format.read_magic(file) == (1, 0)
    header = (np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0)(file)
    if header[2].hasobject:
        raise ValueError("it holds pickled Python objects")
    return header


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise UserError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB; split it")
            yield archive
    except FileNotFoundError:
        raise UserError("no such hit file") from None
    except IsADirectoryError:
        raise UserError("it is a folder; name a hit file (.npz)") from None
    except PermissionError:
        raise
    except _DAMAGE as error:
        mend = "save or copy it again" if path.suffix.lower() == ".npz" else "make one with edge-hits import"
        raise UserError(f"not a hit file (.npz), or a damaged one ({error}); {mend}") from None


def _names_by_key(archive: zipfile.ZipFile) -> dict[str, str]:
    names: dict[str, str] = {}
    for name in archive.namelist():
        if (key := _key(name)) in names and key in KEYS:
            raise UserError(f"it holds '{key}' twice, in different letter case; remove one")
        names[key] = name
    for key in (key for key in names if key not in KEYS):
        # Other arrays are welcome, but a misspelt one would silently leave its setting or labels out.
        for meant in difflib.get_close_matches(key, set(KEYS) - set(names), 1, cutoff=0.85):
            raise UserError(f"it holds '{key}' and no '{meant}'; rename that array")
    return {key: name for key, name in names.items() if key in KEYS}


def _key(name: str) -> str:
    return name.removesuffix(".npy").strip().lower()


def _read(archive: zipfile.ZipFile, name: str, unpack: Unpack) -> np.ndarray:
    with archive.open(name) as member:
        try:
            return unpack(member)
        except (ValueError, MemoryError, SyntaxError, TypeError, TokenError) as error:
            if "pickle" in str(error):
                raise UserError(
                    f"'{_key(name)}' holds Python objects, which are never loaded; "
                    "save it as plain numbers or text, for example with .astype(str)"
                ) from None
            raise UserError(f"'{_key(name)}' is damaged ({error}); save or copy the file again") from None


def read_whole(file: IO[bytes]) -> np.ndarray:
    array = np.lib.format.read_array(file, allow_pickle=False)
    if file.read(1):  # only reading to the end makes zipfile compare the checksum
        raise ValueError("it is longer than its shape says")
    return array


def _blank(file: IO[bytes]) -> np.ndarray:
    shape, _, dtype = read_header(file)
    return np.broadcast_to(np.zeros((), dtype), shape)
