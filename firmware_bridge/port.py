"""A serial port whose reads and writes never block for long, and whose faults are one kind of error."""

import errno
import fcntl
import os
import select
import termios
from contextlib import suppress
from pathlib import Path

import serial

from firmware_bridge.errors import UserError

STABLE_NAMES = Path("/dev/serial/by-id")
_MAX_READ_BYTES = 64 << 10
_TERMINAL_BYTES = 4096  # the most that a terminal hands over in one call
_PTY_MAJORS = range(136, 144)
_MENDS = {
    errno.ENOENT: "no such port; plug the front end in, and look for its name in /dev/serial/by-id",
    errno.EACCES: "no permission to open the port; add this user to the group dialout",
    errno.EAGAIN: "the port is in use by another node or program; stop that one first",
    errno.EBUSY: "the port is held by another program, perhaps ModemManager; stop that one first",
}


class LinkError(UserError):
    """The port or the device behind it failed. Opening the port again may mend it."""


class Port:
    def __init__(self, path: Path, baud: int) -> None:
        self.path = path
        try:
            self._serial = serial.Serial(str(path), baud, timeout=0, exclusive=True)
        except (OSError, termios.error, ValueError) as error:
            mend = _MENDS.get(getattr(error, "errno", None) or 0)
            raise LinkError(mend or f"cannot be used as a serial port at {baud} baud ({error})") from None
        self._fd = self._serial.fileno()
        self._poll = select.poll()
        self._poll.register(self._fd, select.POLLIN)
        # pyserial's lock stops only programs that ask for it; this stops all but root. On a pseudo-terminal
        # it would outlive a killed node, and lock out the next.
        if os.major(os.fstat(self._fd).st_rdev) not in _PTY_MAJORS:
            with suppress(OSError):
                fcntl.ioctl(self._fd, termios.TIOCEXCL)

    def read(self, timeout_s: float) -> bytes:
        """All that is waiting, or nothing if the line stays quiet for `timeout_s`."""
        if not self._poll.poll(timeout_s * 1000):
            return b""
        chunks, size = [], 0
        try:
            while size < _MAX_READ_BYTES and (chunk := os.read(self._fd, _TERMINAL_BYTES)):
                chunks.append(chunk)
                size += len(chunk)
        except BlockingIOError:
            return b"".join(chunks)
        except OSError as error:
            raise _failure(error) from None
        if not chunks:
            raise LinkError("it was unplugged, or another program is reading the port")
        return b"".join(chunks)

    def write(self, request: bytes) -> None:
        """Send a short request. One that finds no room is dropped, as a device need not read at all."""
        try:
            os.write(self._fd, request)
        except BlockingIOError:
            pass
        except OSError as error:
            raise _failure(error) from None

    def close(self) -> None:
        # Closing a port waits for unsent bytes, for half a minute if the device has hung.
        with suppress(OSError, termios.error):
            if self._serial.out_waiting:
                self._serial.reset_output_buffer()
        with suppress(OSError, termios.error):
            self._serial.close()


def stable_name(path: Path, folder: Path = STABLE_NAMES) -> Path:
    """A name for this port that follows the device when it comes back under another number."""
    if path.is_symlink() or not folder.is_dir():
        return path
    return next((link for link in sorted(folder.iterdir()) if link.resolve() == path.resolve()), path)


def _failure(error: OSError) -> LinkError:
    return LinkError(f"it was unplugged, or the port failed ({error})")
