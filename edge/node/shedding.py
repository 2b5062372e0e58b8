"""When to give up work: hit messages to the broker first, then waveforms, and never hit rows or rules."""

import math

_LAG_S = 1.0
_MESSAGES_AFTER_S, _WAVEFORMS_AFTER_S = 1.0, 3.0
_RELIEF_S = 3.0
_SATURATED_FOR_S = 1.0


class Shedder:
    """A full queue alone is no overload: a source that waits for the node loses nothing by it."""

    def __init__(self) -> None:
        self.sheds_messages = self.sheds_waveforms = False
        self._first_pressed_s, self._last_pressed_s = math.inf, -math.inf
        self._losses = 0

    def update(self, now_s: float, saturated_s: float, lag_s: float, losses: int) -> None:
        """`saturated_s` is when the link last waited for the node, and `lag_s` the front end's backlog."""
        if now_s - saturated_s < _SATURATED_FOR_S and (lag_s > _LAG_S or losses > self._losses):
            self._first_pressed_s, self._last_pressed_s = min(self._first_pressed_s, now_s), now_s
        elif now_s - self._last_pressed_s > _RELIEF_S:
            self._first_pressed_s = math.inf
        self._losses = losses
        pressed_s = self._last_pressed_s - self._first_pressed_s
        self.sheds_messages = pressed_s >= _MESSAGES_AFTER_S
        self.sheds_waveforms = pressed_s >= _WAVEFORMS_AFTER_S
