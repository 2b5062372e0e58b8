"""Topics, times and the JSON Lines log (docs/messages.md)."""

import json
import os
import sys
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def say(message: str) -> None:
    with suppress(OSError):  # a full disk behind standard error must not stop the node
        print(f"edge-node: {message}", file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Others' text for a terminal, which control characters would steer."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def topic(node: str, *levels: str) -> str:
    return "/".join(["aezone", *(quote(level, safe="") for level in (node, *levels))])


def iso_time(time_s: float) -> str:
    seconds, microseconds = divmod(round(time_s * 1e6), 1_000_000)
    return f"{_iso_second(seconds)}.{microseconds:06d}Z"


@lru_cache(maxsize=4)
def _iso_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


class Log:
    """Standard output, or a file that is appended to. A failure to write is recorded, never raised."""

    def __init__(self, path: Path | None) -> None:
        self.error: OSError | None = None  # of the latest write
        self.lost_lines = 0
        self._path, self._is_mid_line = path, False
        self._fd = sys.stdout.fileno() if path is None else self._open(path)

    def write(self, topic: str, payloads: list[bytes]) -> bool:
        head = f'{{"topic":"{topic}","payload":'.encode()  # percent-encoding leaves nothing to escape
        rest = memoryview(b"\n" * self._is_mid_line + head + (b"}\n" + head).join(payloads) + b"}\n")
        try:
            while rest:
                rest = rest[os.write(self._fd, rest) :]
                self._is_mid_line = bool(rest)
        except OSError as error:
            self.error = error
            self.lost_lines += len(payloads)
            return False
        self.error = None
        return True

    def follow_rotation(self) -> None:
        """Start a new file if the one in use has been moved away."""
        if self._path is None:
            return
        with suppress(OSError):
            if not (self._path.exists() and os.path.samestat(self._path.stat(), os.fstat(self._fd))):
                old_fd, self._fd = self._fd, self._open(self._path)
                os.close(old_fd)

    def _open(self, path: Path) -> int:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._is_mid_line = False
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as file:  # a power cut may have left half a line
                file.seek(-1, os.SEEK_END)
                self._is_mid_line = file.read(1) != b"\n"
        return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
