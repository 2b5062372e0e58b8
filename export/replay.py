"""Playing a hit file to a real node over a pseudo-terminal, for the demo and the benchmarks."""

import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from firmware_bridge.errors import UserError

EMULATOR = (sys.executable, "-P", "-m", "firmware_bridge.cli")
NODE = (sys.executable, "-P", "-m", "edge.cli")


def replay(
    bundle: Path,
    hit_file: Path,
    count: int,
    *,
    emulator_options: Sequence[str] = (),
    node_options: Sequence[str] = (),
    node: Sequence[str] = NODE,
    limit_s: float = 300,
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The node's messages until it has logged `count` hits: the topic's third part, and the payload."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        port, complaints = folder / "port", stack.enter_context((folder / "stderr").open("a+"))
        emulator = _start(stack, [*EMULATOR, hit_file, "--link", port, *emulator_options], complaints)
        deadline = time.monotonic() + limit_s
        while not port.exists() and emulator.poll() is None and time.monotonic() < deadline:
            time.sleep(0.02)
        if port.exists():
            settings = ["--bundle", bundle, "--port", port, "--state", folder / "state", "--name", "demo"]
            process = _start(stack, [*node, "run", *settings, "--max-hits", count, *node_options], complaints)
            timer = threading.Timer(limit_s, process.kill)
            timer.start()
            stack.callback(timer.cancel)
            for line in process.stdout or ():
                message = json.loads(line)
                yield message["topic"].split("/")[2], message["payload"]
            if process.wait() == 0:
                return
        complaints.seek(0)
        raise UserError(f"the replay failed, or took over {limit_s:g} s:\n{complaints.read().strip()}")


def _start(stack: ExitStack, command: Sequence[object], complaints: IO[str]) -> "subprocess.Popen[bytes]":
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=complaints)
    stack.enter_context(process)
    stack.callback(process.terminate)
    return process
