"""Progress and messages, on standard error. Only a bar needs tqdm, which comes with the train extra."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm


def say(message: str) -> None:
    write = sys.modules["tqdm"].tqdm.write if sys.modules.get("tqdm") else print  # it steps around any bar
    write(message, file=sys.stderr)


def progress_bar(title: str, total: float) -> "tqdm":
    from tqdm import tqdm

    # In a log file every redraw stays.
    interval_s = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=title,
        total=total,
        mininterval=interval_s,
        maxinterval=interval_s + 10,
        bar_format="{desc:<34}{percentage:3.0f}%|{bar:20}| {elapsed} gone, {remaining} left",
    )
