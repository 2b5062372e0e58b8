"""A hit file's arrays as hits, with a message for each way that they can be wrong."""

import math
from collections.abc import Iterator

import numpy as np

from firmware_bridge.errors import UserError
from firmware_bridge.hits import COLUMNS, MAX_CHANNELS, MAX_SAMPLES, TEXT_COLUMNS, Acquisition, Hits

FORMAT_VERSION = 1
_SETTINGS = ("sample_rate_hz", "volts_per_count", "pretrigger", "threshold_db", "band_hz", "calibrated")
KEYS = ("format_version", "waveforms", *_SETTINGS, *COLUMNS)
_BLOCK_VALUES = 1 << 20

Arrays = dict[str, np.ndarray]


def outline_of(arrays: Arrays) -> Hits:
    """Checks all but the samples' values."""
    version = _scalar(arrays, "format_version") or 1
    if version > FORMAT_VERSION:
        raise UserError(f"it has format version {version:g}, newer than {FORMAT_VERSION}; upgrade aezone")
    for key in ("waveforms", "sample_rate_hz", "volts_per_count"):
        if key not in arrays:
            raise UserError(f"it has no '{key}'; every hit file needs one")
    waveforms = arrays["waveforms"]
    _check_layout(waveforms)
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


def checked_samples(waveforms: np.ndarray) -> np.ndarray:
    """As int16 if they are counts that fit, or else as finite float32."""
    if waveforms.dtype == np.int16:
        return waveforms
    highs, lows = extremes(waveforms)
    if waveforms.dtype.kind in "iu" and lows.min() >= -32768 and highs.max() <= 32767:
        return waveforms.astype(np.int16)
    with np.errstate(over="ignore"):
        bad = np.flatnonzero(~np.isfinite(np.hstack([highs, lows]).astype(np.float32)).all(axis=1))
    if len(bad):
        raise UserError(
            f"'waveforms' has NaN or infinite samples in {len(bad)} of {len(waveforms)} hits, "
            f"first in hit {bad[0] + 1}; remove those hits"
        )
    return waveforms.astype(np.float32, copy=False)


def extremes(waveforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each record's highest and lowest sample, hits × channels."""
    pairs = [(block.max(axis=2), block.min(axis=2)) for block in blocks(waveforms)]
    highs, lows = np.concatenate(pairs, axis=1)
    return highs, lows


def blocks(waveforms: np.ndarray) -> Iterator[np.ndarray]:
    """A few hits at a time, since the waveforms may be on disk."""
    step = max(1, _BLOCK_VALUES // max(1, math.prod(waveforms.shape[1:])))
    return (waveforms[start : start + step] for start in range(0, len(waveforms), step))


def _check_layout(array: np.ndarray) -> None:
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
