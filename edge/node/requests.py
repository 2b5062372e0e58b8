"""How other commands reach a running node: by files in its state folder, which only its owner can write."""

import fcntl
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from firmware_bridge.errors import UserError
from firmware_bridge.files import write_whole

Request = dict[str, Any]

_LOCK_TRIES = 5  # another command holds the lock for a moment, to see whether a node runs
_REPLY_TIMEOUT_S = 60.0


class RefusalError(UserError):
    """The node took the request up, and changed nothing."""


def lock_state(folder: Path) -> BinaryIO:
    """The folder is this process's until the returned file is closed, or the process ends in any way."""
    folder.mkdir(parents=True, exist_ok=True)
    return hold(
        folder / "lock",
        f"another node is already running on {folder}; stop it, or give this one its own --name and --state",
    )


def hold(lock: Path, refusal: str) -> BinaryIO:
    file = os.fdopen(os.open(lock, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644), "rb")
    with suppress(PermissionError):  # it is another user's, who has seen to this
        os.fchmod(file.fileno(), 0o644)
    for _ in range(_LOCK_TRIES):
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        time.sleep(0.05)
    file.close()
    raise UserError(refusal)


def is_running(folder: Path) -> bool:
    return is_held(folder / "lock")


def is_held(lock: Path) -> bool:
    try:
        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def hand_over(path: Path, content: bytes) -> None:
    """Write a file that the node can read, though root with a strict umask may be writing it."""
    with write_whole(path) as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(content)


def leave(folder: Path, request: Request) -> Path:
    """Leave a request, which a stopped node serves when it starts."""
    path = folder / f"{time.time_ns()}-{os.getpid()}.request"
    hand_over(path, json.dumps(request).encode())
    return path


def ask(folder: Path, request: Request) -> str:
    """The running node's answer. A request that it did not take up is withdrawn."""
    path = leave(folder, request | {"wants_reply": True})
    reply_path, deadline_s = path.with_suffix(".reply"), time.monotonic() + _REPLY_TIMEOUT_S
    try:
        while path.exists() and is_running(folder) and time.monotonic() < deadline_s:
            time.sleep(0.05)
        if not reply_path.exists():
            raise UserError("the node did not answer; see its messages, and try again")
        reply = json.loads(reply_path.read_text())
    finally:
        path.unlink(missing_ok=True)
        reply_path.unlink(missing_ok=True)
    if "error" in reply:
        raise RefusalError(reply["error"])
    return str(reply["message"])


def serve(folder: Path, handle: Callable[[Request], str]) -> None:
    """Serve the waiting requests in order. `handle` returns only once its work is on disk."""
    try:
        names = sorted(name for name in os.listdir(folder) if name.endswith(".request"))  # noqa: PTH208
    except OSError:
        return
    for path in (folder / name for name in names):
        request: Request = {}
        try:
            request = dict(json.loads(path.read_text()))
            reply = {"message": handle(request)}
        except (UserError, OSError, ValueError, KeyError, TypeError) as error:
            reply = {"error": str(error)}
        with suppress(OSError):
            if request.get("wants_reply"):
                hand_over(path.with_suffix(".reply"), json.dumps(reply).encode())
        with suppress(OSError):
            path.unlink()
