"""Progress and messages, on standard error."""

import sys

from tqdm import tqdm


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def progress_bar(title: str, total: float) -> tqdm:
    """In a log file it redraws seldom, since every redraw stays there."""
    interval_s = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=title,
        total=total,
        mininterval=interval_s,
        maxinterval=interval_s + 10,
        bar_format="{desc:<34}{percentage:3.0f}%|{bar:20}| {elapsed} gone, {remaining} left",
    )
