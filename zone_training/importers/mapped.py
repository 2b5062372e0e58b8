"""Arrays and hit files whose samples stay on disk, so that memory does not grow with them."""

import copy
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from firmware_bridge.hit_file import read_header, read_hits, read_whole
from firmware_bridge.hits import Hits

_LEAST_PARKED_BYTES = 32 << 20
_REGION_VALUES = 1 << 22


class Mapped:
    """An open .npy file. It is mapped anew for each read, so that the pages read do not stay in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        file.seek(0)
        self.shape, is_fortran, self.dtype = read_header(file)
        self._layout: Any = (file, self.dtype, "r", file.tell(), self.shape, "F" if is_fortran else "C")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, part: Any) -> np.ndarray:
        if isinstance(part, slice) and part.step:
            part = np.arange(*part.indices(len(self)))
        parts = [part]
        if isinstance(part, np.ndarray):
            # The system maps megabytes around each row, so rows far apart are read apart.
            regions = part * math.prod(self.shape[1:]) // _REGION_VALUES
            parts = np.split(part, 1 + np.flatnonzero(np.diff(regions)))
        copies = [np.array(np.memmap(*self._layout)[each], self.dtype) for each in parts]
        return np.concatenate(copies) if copies[1:] else copies[0]

    def astype(self, dtype: Any, **_: Any) -> "Mapped":
        converted = copy.copy(self)
        converted.dtype = np.dtype(dtype)
        return converted


@contextmanager
def open_hits(path: Path, beside: Path) -> Iterator[Hits]:
    """A hit file whose waveforms may only be indexed. Large ones are unpacked `beside` a file."""
    # Not in the system's temporary folder, which is often in memory.
    folder = next(parent for parent in beside.absolute().parents if parent.is_dir())

    def unpack(member: IO[bytes]) -> Any:
        shape, is_fortran, dtype = read_header(member)
        size = member.tell() + math.prod(shape) * dtype.itemsize
        member.seek(0)
        has_room = os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > 3 * size
        # In Fortran order each hit is strewn over the whole file.
        if size < _LEAST_PARKED_BYTES or is_fortran or not has_room:
            return read_whole(member)
        file = stack.enter_context(TemporaryFile(dir=folder))  # noqa: SIM115
        shutil.copyfileobj(member, file, 1 << 20)
        if file.tell() != size:
            raise ValueError("its length is not what its shape says")
        return Mapped(file)

    with ExitStack() as stack:
        yield read_hits(path, unpack)
