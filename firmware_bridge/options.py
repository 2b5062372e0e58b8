"""Numbers on the command line, with their limits."""

import argparse
import math
from collections.abc import Callable


def number(kind: type[int] | type[float], low: float, high: float = math.inf) -> Callable[[str], float]:
    """An argparse `type` that takes a number from `low` to `high`."""
    noun = "a whole number" if kind is int else "a number"
    limits = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"

    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high or value == math.inf:
            raise argparse.ArgumentTypeError(f"must be {noun} {limits}, not '{text}'")
        return value

    return parse
