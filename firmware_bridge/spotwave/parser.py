"""Finding lines and waveforms in the replies to `get_ae_data` and `get_tr_data`, with no I/O."""

import re
from typing import NamedTuple

from firmware_bridge.spotwave.protocol import BUFFER_SAMPLES
from firmware_bridge.stream import Losses

_WAVEFORM = rb"TRAI=(\d{1,10}) T=(\d{1,20}) NS=(\d{1,6})"
_ANY_LINE = rb"([HS])((?: [A-Za-z_]{1,12}=-?\d{1,20}){1,16}) ?"
_KEYS = (b"T", b"A", b"R", b"D", b"C", b"E", b"TRAI")
# A hit line in the device's usual order is read in half the time of any other.
_USUAL_HIT = rb"H temp=-?\d{1,20}%b flags=\d{1,20}" % b"".join(rb" %b=(\d{1,20})" % key for key in _KEYS)
_ITEM = re.compile(rb"%b\n|%b\n|%b\n" % (_WAVEFORM, _USUAL_HIT, _ANY_LINE))
_LONGEST_LINE_BYTES = 600


class Line(NamedTuple):
    """A hit or status record, in counts and ticks."""

    is_hit: bool
    ticks: int
    peak: int
    rise_ticks: int
    duration_ticks: int
    counts: int
    energy: int
    trai: int  # the key to its waveform; 0 if it has none


class Waveform(NamedTuple):
    trai: int
    ticks: int
    samples: bytes


class ReplyParser:
    def __init__(self, losses: Losses) -> None:
        self.replies = 0  # how many have ended
        self._losses = losses
        self._buffer = bytearray()

    @property
    def is_in_waveform(self) -> bool:
        return len(self._buffer) > _LONGEST_LINE_BYTES

    def feed(self, chunk: bytes) -> list[Line | Waveform]:
        """An empty `chunk` says that the line is quiet, so that a waveform cut short holds up nothing."""
        buffer = self._buffer
        buffer += chunk
        items: list[Line | Waveform] = []
        position = 0
        while match := _ITEM.search(buffer, position):
            if match.start() > position:
                self._skip(position, match.start())
            position = match.end()
            item: Line | Waveform | None = None
            if match[4]:
                item = Line(True, *map(int, match.groups()[3:10]))
            elif match[11]:
                item = _line(match[11] == b"H", match[12])
            elif 0 < (count := int(match[3])) <= BUFFER_SAMPLES:
                end = position + 2 * count
                if end < len(buffer):
                    # Only the next header or the reply's end may follow; else bytes were lost or added.
                    if buffer[end] in b"T\n" and not _swallows(buffer, position, end):
                        item = Waveform(int(match[1]), int(match[2]), bytes(buffer[position:end]))
                        position = end
                elif chunk or not _ITEM.search(buffer, position):
                    position = match.start()
                    break
            if item is None:
                self._losses.damaged_frames += 1
            else:
                items.append(item)
        else:
            position = self._skip_tail(position)
        del buffer[:position]
        return items

    def _skip(self, start: int, end: int) -> None:
        if self._buffer.count(b"\n", start, end) == end - start:
            self.replies += end - start
        else:
            self._losses.junk_bytes += end - start

    def _skip_tail(self, start: int) -> int:
        """Pass over what cannot be the start of an item, and return where the rest begins."""
        end = max(start, self._buffer.rfind(b"\n", start) + 1, len(self._buffer) - _LONGEST_LINE_BYTES)
        self._skip(start, end)
        return end


def _swallows(buffer: bytearray, start: int, end: int) -> bool:
    """Whether a waveform that lost bytes has run on into the next item."""
    return buffer.find(b"TRAI=", start, end + 4) >= 0


def _line(is_hit: bool, text: bytes) -> Line | None:
    values = dict(pair.split(b"=") for pair in text.split())
    if not is_hit:
        values = dict.fromkeys((b"R", b"C", b"TRAI"), b"0") | values
    try:
        numbers = [int(values[key]) for key in _KEYS]
    except KeyError:  # a damaged key must not read as 0
        return None
    return Line(is_hit, *numbers) if min(numbers) >= 0 else None
