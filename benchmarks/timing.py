"""Timing a command in a process of its own, and printing Markdown tables."""

import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

# A process's peak memory counts from its parent's, so a bare interpreter stands between us and the command.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, sep="\\0", end="")
sys.exit(bool(status))
"""


@dataclass(frozen=True)
class Run:
    output: str
    seconds: float
    cpu_s: float
    peak_mb: float


def run(program: str, *arguments: object) -> Run:
    """Runs a program of this environment, such as `edge-hits` or `python`. A failure ends the benchmark."""
    command = [str(Path(sysconfig.get_path("scripts"), program)), *map(str, arguments)]
    done = subprocess.run([sys.executable, "-S", "-c", LAUNCHER, *command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    output, seconds, cpu_s, peak_kib = done.stdout.rsplit("\0", 3)
    return Run(output, float(seconds), float(cpu_s), int(peak_kib) * 1024 / 1e6)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles: str) -> None:
    """Starts a table, by default the one that `measure` fills."""
    titles = titles or ("Job", "Size", "Seconds", "Peak MB")
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def measure(job: str, size: str, program: str, *arguments: object) -> Run:
    done = run(program, *arguments)
    print_row(job, size, f"{done.seconds:.2f}", f"{done.peak_mb:.0f}")
    return done
