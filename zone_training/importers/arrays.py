"""NumPy and MATLAB arrays. Nothing is unpickled."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from edge.schema import require, suggestion
from firmware_bridge.errors import UserError
from firmware_bridge.hits import MAX_CHANNELS
from zone_training.importers.capture import (
    Capture,
    ImportOptions,
    OnDisk,
    Settings,
    captures_of,
    numbered,
    require_room,
)
from zone_training.importers.mapped import Mapped, open_hits
from zone_training.importers.units import even_step, is_axis
from zone_training.progress import say

AXES = ("hits", "channels", "samples")
_BLOCK_VALUES = 1 << 20
_AXIS_PROBE = 4096


class _Reversed:
    """An HDF5 data set in MATLAB's own order of axes."""

    def __init__(self, stored: Any) -> None:
        self._stored, self.shape, self.dtype = stored, stored.shape[::-1], stored.dtype

    def __getitem__(self, part: tuple[slice, ...]) -> np.ndarray:
        return self._stored[part[::-1]].T


def read(path: Path, options: ImportOptions) -> Iterator[Capture]:
    if path.suffix.lower() == ".npz" and _is_hit_file(path):
        with open_hits(path, path) as hits:
            yield from captures_of(hits)
        return
    with _variables(path) as variables:
        numbers = {name: each for name, each in variables.items() if each.dtype.kind in "iuf"}
        scalars = {
            name.lower(): np.ravel(each[()])[0] for name, each in numbers.items() if np.prod(each.shape) == 1
        }
        array = _choose({name: each for name, each in numbers.items() if np.prod(each.shape) > 2}, options)
        rate_hz, scale = scalars.get("sample_rate_hz", scalars.get("fs")), scalars.get("volts_per_count")
        require(
            all(value is None or value > 0 for value in (rate_hz, scale)), "its rate or scale is not above 0"
        )
        yield from array_captures(path, array, rate_hz and float(rate_hz), scale and float(scale), options)


def _is_hit_file(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return {"waveforms.npy", "sample_rate_hz.npy", "volts_per_count.npy"} <= set(
            map(str.lower, archive.namelist())
        )


@contextmanager
def _variables(path: Path) -> Iterator[Mapping[str, Any]]:
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            yield {path.stem: Mapped(file)}
    elif path.suffix.lower() == ".npz":
        with np.load(path, allow_pickle=False) as archive:
            yield dict(archive)
    else:
        from scipy.io import loadmat, matlab

        if matlab.matfile_version(path)[0] < 2:
            yield dict(_fields(loadmat(path)))
            return
        import h5py

        with h5py.File(path) as file:
            names: list[str] = []
            file.visit(names.append)
            stored = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
            yield {
                name.replace("/", "."): _Reversed(each)
                for name, each in stored.items()
                if name[0] != "#" and each.attrs.get("MATLAB_class") != b"char"
            }


def _fields(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """MATLAB's arrays, with those inside a struct as `name.field`."""
    for name, value in variables.items():
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
            yield from _fields({key: value[key].item() for key in value.dtype.names}, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray):
            yield prefix + name, value


def _choose(arrays: dict[str, Any], options: ImportOptions) -> Any:
    require(arrays, "it holds no array of real numbers (cell arrays and Python objects are not read)")
    if options.variable:
        require(
            options.variable in arrays,
            f"it has no array '{options.variable}'; {suggestion(options.variable, arrays)}",
        )
        return arrays[options.variable]
    require(len(arrays) == 1, f"it holds several arrays ({', '.join(arrays)}); choose with --variable")
    return next(iter(arrays.values()))


def _axes(shape: tuple[int, ...], given: str | None, is_matlab: bool) -> tuple[str, ...]:
    size = " × ".join(map(str, shape))
    if given:
        axes = tuple(given.lower().replace(",", " ").split())
        require(
            "samples" in axes and len(set(axes) & set(AXES)) == len(axes) == len(shape),
            f"--axes {given}: its array is {size}; name each axis once, from {', '.join(AXES)}",
        )
        return axes
    if len(shape) == 1:
        return ("samples",)
    if len(shape) == 2 and shape[1] <= MAX_CHANNELS < shape[0]:
        return ("samples", "channels")
    # MATLAB's users put hits in rows or in columns; a few rows may be hits or channels.
    if len(shape) == 2 and (shape[0] == 1 or (min(shape) > MAX_CHANNELS and not is_matlab)):
        return ("hits", "samples")
    if len(shape) == 3 and shape[1] <= MAX_CHANNELS < shape[2] and not is_matlab:
        return AXES
    example = "hits,samples or channels,samples" if len(shape) == 2 else ",".join(AXES)
    raise UserError(f"its array is {size}; say what the axes are, as in --axes {example}")


def array_captures(
    path: Path,
    array: Any,
    rate_hz: float | None,
    scale: float | None,
    options: ImportOptions,
) -> Iterator[Capture]:
    axes = _axes(array.shape, options.axes, is_matlab=path.suffix.lower() == ".mat")
    sizes = dict.fromkeys(AXES, 1) | dict(zip(axes, array.shape, strict=True))
    order = [*axes, *(axis for axis in AXES if axis not in axes)]

    def block(hits: slice, channels: slice, samples: slice) -> np.ndarray:
        parts = dict(zip(AXES, (hits, channels, samples), strict=True))
        values = array[tuple(parts[axis] for axis in axes)]
        return values.reshape(values.shape + (1,) * (3 - len(axes))).transpose([order.index(a) for a in AXES])

    first = block(slice(1), slice(1), slice(_AXIS_PROBE))[0, 0].astype(float)
    has_times = sizes["channels"] > 1 and is_axis(first)
    if has_times:
        step = even_step(first)
        require(
            rate_hz or options.sample_rate_hz,
            f"it states no sample rate. Its first channel is a time axis in steps of {step:.6g}; if those "
            f"are seconds, give --sample-rate-hz {1 / step:.6g}"
            + ("" if scale or options.volts_per_count else ", and --volts-per-count (1 for values in volts)"),
        )
        say(f"{path}: its first channel rises in steps of {step:.6g}, so it is a time axis and is left out")
    rows = slice(int(has_times), None)
    settings = Settings(rate_hz, scale, channels=numbered(sizes["channels"] - has_times))
    if sizes["hits"] == 1:
        yield Capture(
            OnDisk(sizes["samples"], lambda start, stop: block(slice(1), rows, slice(start, stop))[0]),
            settings,
        )
        return
    if not (options.cut or options.samples or options.channels):
        values = sizes["hits"] * len(settings.channels) * sizes["samples"]
        require_room(values * (4 if array.dtype.kind == "f" else 2))
    count = max(1, _BLOCK_VALUES // (sizes["channels"] * sizes["samples"]))
    for start in range(0, sizes["hits"], count):
        for samples in block(slice(start, start + count), rows, slice(None)):
            yield Capture(samples, settings)
