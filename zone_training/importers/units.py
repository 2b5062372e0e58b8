"""Units as instruments spell them, and time axes."""

import numpy as np

from edge.schema import require

_MICRO = ("u", "µ", "μ", "\ufffd")  # the last is what a Windows µ becomes when read as UTF-8
_SECONDS = dict.fromkeys(("s", "sec", "second", "seconds"), 1.0) | {"ms": 1e-3, "ns": 1e-9, "ps": 1e-12}
_SECONDS |= {f"{micro}s": 1e-6 for micro in _MICRO}
VOLTS = dict.fromkeys(("v", "volt", "volts"), 1.0) | {"mv": 1e-3} | {f"{micro}v": 1e-6 for micro in _MICRO}


def seconds_per(unit: str) -> float | None:
    return _SECONDS.get(unit.strip().lower())


def tidy_rate_hz(interval_s: float) -> float:
    """Printed times are rounded, which would make 50 MHz read 50.000001."""
    return float(f"{1 / interval_s:.6g}")


def is_axis(values: np.ndarray) -> bool:
    """Whether the values rise throughout, as times and sample numbers do and signals do not."""
    return len(values) > 2 and values[-1] > values[0] and bool((values[1:] >= values[:-1]).all())


def even_step(times: np.ndarray, stated: float | None = None) -> float:
    """The step of a time axis. Times printed with too few digits will do if the step is `stated`."""
    step = float(times[-1] - times[0]) / (len(times) - 1)
    if stated and abs(step / stated - 1) < max(0.5 / len(times), 1e-4):
        return stated
    steps = times[1:] - times[:-1]
    errors = np.abs(steps - step)
    if not steps.all() and (fitted := _step_of_rounded(times)):
        return fitted
    require(
        errors.max() < 0.4 * step,
        f"its times are uneven after {times[errors.argmax()]:.9g}: rows are missing, or the times have too "
        "few digits. Export it again, evenly sampled and with all digits",
    )
    return step


def _step_of_rounded(times: np.ndarray) -> float | None:
    """A spreadsheet saves 1.2345e-06 as it shows it, 1.23E-06. The step that gives such times."""
    sizes = np.maximum(np.abs(times), np.abs(times[times != 0]).min())
    last_digit = 10 ** (np.floor(np.log10(sizes) + 1e-9) - 2)
    rows = np.arange(len(times))
    step, start = np.polyfit(rows, times, 1, w=1 / last_digit)
    if (np.abs(start + step * rows - times) > 0.6 * last_digit + 0.1 * step).any():
        return None
    short = float(f"{step:.3g}")
    return short if abs(short / step - 1) < 2e-4 else float(step)
