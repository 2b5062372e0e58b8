"""Reading and writing hit files (docs/hit-files.md)."""

import difflib
import math
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from firmware_bridge.errors import UserError
from firmware_bridge.files import write_whole
from firmware_bridge.hits import COLUMNS, MAX_CHANNELS, MAX_SAMPLES, TEXT_COLUMNS, Acquisition, Hits

FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 8 << 30
_WRITE_BYTES = 4 << 20
_SETTINGS = ("sample_rate_hz", "volts_per_count", "pretrigger", "threshold_db", "band_hz", "calibrated")
_KEYS = ("format_version", "waveforms", *_SETTINGS, *COLUMNS)
# What zipfile raises on damaged bytes.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)

Arrays = dict[str, np.ndarray]


def load_hits(path: Path | str) -> Hits:
    """Read and check a hit file. Nothing in it is unpickled."""
    try:
        return _hits_from(_read_arrays(Path(path)))
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def save_hits(path: Path | str, hits: Hits) -> None:
    step = max(1, _WRITE_BYTES // max(1, hits.waveforms[:1].nbytes))
    save_in_parts(path, hits, (hits.waveforms[start : start + step] for start in range(0, len(hits), step)))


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


def _read_arrays(path: Path) -> Arrays:
    arrays: Arrays = {}
    unknown = []
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise UserError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB; split it")
            for name in archive.namelist():
                key = name.removesuffix(".npy").strip().lower()
                if key in arrays:
                    raise UserError(f"it holds '{key}' twice, in different letter case; remove one")
                if key in _KEYS:
                    arrays[key] = _read_array(archive, name, key)
                else:
                    unknown.append(key)
    except FileNotFoundError:
        raise UserError("no such hit file") from None
    except IsADirectoryError:
        raise UserError("it is a folder; name a hit file (.npz)") from None
    except PermissionError:
        raise
    except _DAMAGE as error:
        raise UserError(f"not a hit file (.npz), or a damaged one ({error}); save or copy it again") from None
    for key in unknown:
        # Other arrays are welcome, but a misspelt one would silently leave its setting or labels out.
        for meant in difflib.get_close_matches(key, set(_KEYS) - set(arrays), 1, cutoff=0.85):
            raise UserError(f"it holds '{key}' and no '{meant}'; rename that array")
    return arrays


def _read_array(archive: zipfile.ZipFile, name: str, key: str) -> np.ndarray:
    with archive.open(name) as member:
        try:
            array = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # only reading to the end makes zipfile compare the checksum
                raise ValueError("it is longer than its shape says")
            return array
        except (ValueError, MemoryError, SyntaxError, TypeError, TokenError) as error:
            if "pickle" in str(error):
                raise UserError(
                    f"'{key}' holds Python objects, which are never loaded; "
                    "save it as plain numbers or text, for example with .astype(str)"
                ) from None
            raise UserError(f"'{key}' is damaged ({error}); save or copy the file again") from None


def _hits_from(arrays: Arrays) -> Hits:
    version = _scalar(arrays, "format_version") or 1
    if version > FORMAT_VERSION:
        raise UserError(f"it has format version {version:g}, newer than {FORMAT_VERSION}; upgrade aezone")
    for key in ("waveforms", "sample_rate_hz", "volts_per_count"):
        if key not in arrays:
            raise UserError(f"it has no '{key}'; every hit file needs one")
    waveforms = _waveforms(arrays["waveforms"])
    count, channels, samples = waveforms.shape
    delays_s = _numbers(arrays, "channel_delay_s", (count, channels))
    if delays_s is not None and not (np.isfinite(delays_s).all() and (delays_s >= 0).all()):
        raise UserError(
            "'channel_delay_s' has negative or NaN values; give seconds after the earliest channel"
        )
    return Hits(
        waveforms,
        _acquisition(arrays, samples),
        channel_delay_s=delays_s,
        xy_mm=_numbers(arrays, "xy_mm", (count, 2)),
        time_s=_numbers(arrays, "time_s", (count,)),
        **{key: _texts(arrays, key, count) for key in TEXT_COLUMNS},
    )


def _waveforms(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "iuf":
        raise UserError(f"'waveforms' holds {array.dtype}; it must hold int16 counts or floats")
    if array.ndim != 3:
        raise UserError(
            f"'waveforms' has shape {array.shape}; it must be hits × channels × samples "
            "(for one channel, save waveforms[:, None, :])"
        )
    if array.size == 0:
        raise UserError(f"it holds no hits: 'waveforms' has shape {array.shape}")
    if array.shape[1] > MAX_CHANNELS or array.shape[2] > MAX_SAMPLES:
        raise UserError(
            f"'waveforms' has {array.shape[1]} channels of {array.shape[2]} samples, and the limits are "
            f"{MAX_CHANNELS} and {MAX_SAMPLES}; check that its axes are hits × channels × samples"
        )
    if array.dtype.kind in "iu" and array.min() >= -32768 and array.max() <= 32767:
        return array.astype(np.int16, copy=False)
    with np.errstate(over="ignore"):
        array = array.astype(np.float32, copy=False)
    bad = np.flatnonzero(~(np.isfinite(array.max(axis=(1, 2))) & np.isfinite(array.min(axis=(1, 2)))))
    if len(bad):
        raise UserError(
            f"'waveforms' has NaN or infinite samples in {len(bad)} of {len(array)} hits, "
            f"first in hit {bad[0] + 1}; remove those hits"
        )
    return array


def _acquisition(arrays: Arrays, samples: int) -> Acquisition:
    rate_hz, scale, pretrigger, threshold_db = (_scalar(arrays, key) for key in _SETTINGS[:4])
    if rate_hz is None or rate_hz <= 0:
        raise UserError(f"'sample_rate_hz' is {rate_hz}; it must be above 0")
    if scale is None or scale <= 0:
        raise UserError(f"'volts_per_count' is {scale}; it must be above 0 (1 for waveforms in volts)")
    if pretrigger is not None and not (pretrigger.is_integer() and 0 <= pretrigger < samples):
        raise UserError(
            f"'pretrigger' is {pretrigger:g}; it must be a whole number of samples below {samples}"
        )
    band = _numbers(arrays, "band_hz", (2,))
    if band is not None and not 0 <= band[0] < band[1] < math.inf:
        raise UserError(f"'band_hz' is {band.tolist()}; give the lower and then the upper edge")
    return Acquisition(
        rate_hz,
        scale,
        None if pretrigger is None else int(pretrigger),
        threshold_db,
        None if band is None else (float(band[0]), float(band[1])),
        _scalar(arrays, "calibrated") != 0,
    )


def _scalar(arrays: Arrays, key: str) -> float | None:
    if key not in arrays:
        return None
    array = arrays[key]
    if array.size != 1 or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise UserError(f"'{key}' must be one finite number")
    return float(array.item())


def _numbers(arrays: Arrays, key: str, shape: tuple[int, ...]) -> np.ndarray | None:
    if key not in arrays:
        return None
    array = arrays[key]
    if array.dtype.kind not in "iuf" or array.shape != shape:
        raise UserError(
            f"'{key}' holds {array.dtype} of shape {array.shape}; it must be numbers of shape {shape}"
        )
    return array.astype(float)


def _texts(arrays: Arrays, key: str, count: int) -> np.ndarray | None:
    if key not in arrays:
        return None
    array = arrays[key]
    if array.shape not in ((count,), (count, 1)) or array.dtype.kind not in "USiuf":
        raise UserError(
            f"'{key}' has shape {array.shape}; it must hold one text for each of the {count} hits"
        )
    array = array.ravel()
    if array.dtype.kind == "f":
        # A column of whole numbers with gaps becomes floats in MATLAB and pandas.
        return np.array(["" if np.isnan(value) else f"{value:.10g}" for value in array])
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8", "replace")
    return np.char.strip(array.astype(str))
