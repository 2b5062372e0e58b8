"""The dialogue: ask for a break, judge what was heard, and take the user's keys."""

import os
import select
import sys
import time
from collections.abc import Callable

import numpy as np

from edge.node.messages import printable
from edge.recording.breaks import Break, Presses, RejectedError, pick_break
from edge.recording.plan import Target
from edge.recording.sources import Source
from edge.site import Site
from edge.views.text_map import draw_map

KEYS = "Type u and Enter to undo a break, s to skip a point, q to stop."


def tell(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)


class Keys:
    """Lines from standard input, without waiting for them. Its end is no reason to stop."""

    def __init__(self) -> None:
        self.is_open, self._typed = sys.stdin is not None, b""

    def take(self, timeout_s: float = 0.0) -> str | None:
        if self.is_open and b"\n" not in self._typed and select.select([0], [], [], timeout_s)[0]:
            fresh = os.read(0, 256)
            self.is_open, self._typed = bool(fresh), self._typed + fresh
        if b"\n" not in self._typed:
            return None
        line, _, self._typed = self._typed.partition(b"\n")
        return line.decode(errors="replace").strip().lower()[:1]


class Session:
    def __init__(self, plan: list[Target], site: Site | None, breaks: dict[int, Break]) -> None:
        self.plan, self.breaks = plan, breaks  # by their place in the plan
        self._site, self._keys = site, Keys()
        self._done = list(breaks)  # broken or skipped, in order

    @property
    def _next(self) -> int | None:
        return min(set(range(len(self.plan))) - set(self._done), default=None)

    def run(
        self, source: Source, double_s: float, fewest_samples: int, on_change: Callable[[int], str]
    ) -> None:
        """`on_change` gets the place of each break that is added or undone, and may return a remark."""
        presses = Presses(double_s, source.patience_s)
        tell(KEYS)
        self._ask()
        while self._next is not None or self._is_attended():
            for press in presses.feed(source.take(), time.monotonic()):
                if (place := self._next) is None:
                    break
                try:
                    earlier_db = [earlier.amplitude_db for earlier in self.breaks.values()]
                    self._accept(place, pick_break(press, earlier_db, fewest_samples), on_change)
                except RejectedError as error:
                    tell(f"  rejected: {error}. Break again at the same point.")
            key = self._keys.take()
            if key == "q" or (key == "" and self._next is None):
                return
            if key == "u":
                self._undo(on_change)
            elif key == "s" and (place := self._next) is not None:
                self._done.append(place)
                tell("  skipped")
                self._ask()
            elif key is not None:
                tell(KEYS)

    def _is_attended(self) -> bool:
        """Someone at a terminal may yet undo the last break."""
        return self._keys.is_open and os.isatty(0)

    def _accept(self, place: int, heard: Break, on_change: Callable[[int], str]) -> None:
        self.breaks[place] = heard
        self._done.append(place)
        remark = on_change(place)
        clipped = ", but CLIPPED: lower the gain or use a finer lead, and undo it" * heard.is_clipped
        tell(f"  kept, {heard.amplitude_db:.0f} dB{remark}{clipped}")
        self._ask()

    def _undo(self, on_change: Callable[[int], str]) -> None:
        if not self._done:
            tell("  there is nothing to undo")
            return
        place = self._done.pop()
        if self.breaks.pop(place, None) is not None:
            on_change(place)
        tell(f"  undone: {self.plan[place]}")
        self._ask()

    def _ask(self) -> None:
        if (place := self._next) is None:
            if self._is_attended():
                tell("That was the last. Press Enter to finish, or u and Enter to undo it.")
            return
        target = self.plan[place]
        if self._site is not None and target.xy_mm is not None and sys.stderr.isatty():
            lines = draw_map(self._site, np.array([target.xy_mm] * 5), ())  # five hits are drawn as a #
            tell("\n".join(["", *lines, "# break here    S sensor"]))
        tell(f"[{place + 1}/{len(self.plan)}] Break a lead in {target}")
