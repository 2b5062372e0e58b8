"""One zone's alert rules at work. They take hits and clock readings, and do no I/O."""

import math
from collections import deque
from typing import Any, NamedTuple

from edge.node.rule_settings import Rule, Rules

CLEAR, WARNING, CRITICAL = "clear", "warning", "critical"

_BUCKETS = 50  # bounds the state of a window; a hit may stay in it 2% longer, and never shorter
_RELEASE_SHARE = 0.5
_EVIDENCE_HITS = 10
_LAST_S, _HITS, _ENERGY = range(3)


class HitMark(NamedTuple):
    clock_s: float
    amplitude_db: float
    energy_eu: float
    number: int  # in the store
    id: str
    kind: str | None = None


class LevelChange(NamedTuple):
    level: str
    reason: str
    evidence: dict[str, Any]
    hit_numbers: tuple[int, ...] = ()


class _Window:
    def __init__(self, rule: Rule, saved: dict[str, Any]) -> None:
        self.rule, self.is_tripped = rule, saved.get("tripped", False)
        self.buckets: deque[list[Any]] = deque(saved.get("buckets", ()))
        self.latest: deque[HitMark] = deque(maxlen=_EVIDENCE_HITS)
        self._closes_s = -math.inf
        self.expire(-math.inf)

    def add(self, hit: HitMark) -> None:
        if hit.clock_s >= self._closes_s or not self.buckets:
            self._closes_s = hit.clock_s + self.rule.window_s / _BUCKETS
            self.buckets.append([hit.clock_s, 0, 0.0])
            self.expires_s = self.buckets[0][_LAST_S] + self.rule.window_s
        bucket = self.buckets[-1]
        bucket[_LAST_S] = hit.clock_s
        bucket[_HITS] += 1
        bucket[_ENERGY] += hit.energy_eu
        self.hits += 1
        self.energy_eu += hit.energy_eu
        self.latest.append(hit)

    def expire(self, clock_s: float) -> None:
        while self.buckets and self.buckets[0][_LAST_S] + self.rule.window_s < clock_s:
            self.buckets.popleft()
        self.hits: int = sum(bucket[_HITS] for bucket in self.buckets)
        self.energy_eu: float = sum(bucket[_ENERGY] for bucket in self.buckets)
        self.expires_s = self.buckets[0][_LAST_S] + self.rule.window_s if self.buckets else math.inf

    def holds(self, share: float) -> bool:
        return self.hits >= share * self.rule.hits and self.energy_eu >= share * self.rule.energy_eu


class ZoneWatch:
    """The level, the windows and the totals of one zone, or of the hits that have none."""

    def __init__(self, rules: Rules, saved: dict[str, Any] | None = None) -> None:
        saved = saved or {}
        self.level: str = saved.get("level", CLEAR)
        self.total_hits: int = saved.get("total_hits", 0)
        self.total_energy_eu: float = saved.get("total_energy_eu", 0.0)
        self.peak_amplitude_db: float = saved.get("peak_amplitude_db", 0.0)
        self.changes = 0  # grows with each change of its activity
        windows = saved.get("windows", {})
        self._windows = {name: _Window(rule, windows.get(name, {})) for name, rule in rules.items()}
        for window in self._windows.values():  # a rule made critical since then has yet to be heard
            window.is_tripped &= self.level in (CRITICAL, window.rule.level)
        self._expires_s = -math.inf

    def saved(self) -> dict[str, Any]:
        windows = {
            name: {"tripped": window.is_tripped, "buckets": [list(bucket) for bucket in window.buckets]}
            for name, window in self._windows.items()
        }
        return self._totals() | {"windows": windows}

    def activity(self) -> dict[str, Any]:
        return self._totals() | {"rules": {name: _fill(window) for name, window in self._windows.items()}}

    def add(self, hit: HitMark) -> list[LevelChange]:
        """Clock readings must not run backwards."""
        changes = self.advance(hit.clock_s) if hit.clock_s > self._expires_s else []
        self.changes += 1
        self.total_hits += 1
        self.total_energy_eu += hit.energy_eu
        self.peak_amplitude_db = max(self.peak_amplitude_db, hit.amplitude_db)
        tripped = None
        for name, window in self._windows.items():
            rule = window.rule
            # A hit that could not be scored may be of any kind.
            is_of_kind = not rule.kinds or hit.kind is None or hit.kind in rule.kinds
            if is_of_kind and hit.amplitude_db >= rule.amplitude_db:
                window.add(hit)
                if window.expires_s < self._expires_s:
                    self._expires_s = window.expires_s
                if not window.is_tripped and window.hits >= rule.hits and window.holds(1):
                    window.is_tripped = True
                    tripped = name if tripped is None or rule.level == CRITICAL else tripped
        if tripped is not None and self.level not in (CRITICAL, self._windows[tripped].rule.level):
            changes.append(self._raise(tripped, hit.clock_s))
        return changes

    def advance(self, clock_s: float) -> list[LevelChange]:
        """Let time pass. A warning ends when every rule has fallen to half; a critical level never does."""
        if clock_s <= self._expires_s:
            return []
        for window in self._windows.values():
            if clock_s > window.expires_s:
                window.expire(clock_s)
                self.changes += 1
            window.is_tripped = window.is_tripped and window.holds(_RELEASE_SHARE)
        self._expires_s = min((window.expires_s for window in self._windows.values()), default=math.inf)
        if self.level != WARNING or any(w.is_tripped or w.holds(1) for w in self._windows.values()):
            return []
        return [self._clear("activity has fallen to under half of every rule")]

    def acknowledge(self) -> LevelChange:
        """The hits that tripped a rule are accounted for, so only new ones can trip it again."""
        for name, window in self._windows.items():
            if window.is_tripped:
                self._windows[name] = _Window(window.rule, {})
        return self._clear("acknowledged")

    def _clear(self, reason: str) -> LevelChange:
        self.level = CLEAR
        self.changes += 1
        return LevelChange(CLEAR, reason, {"total_hits": self.total_hits})

    def _raise(self, name: str, clock_s: float) -> LevelChange:
        window = self._windows[name]
        rule, self.level = window.rule, window.rule.level
        latest = [hit for hit in window.latest if hit.clock_s >= clock_s - rule.window_s]
        loudness = f" of {rule.amplitude_db:g} dB or more" if rule.amplitude_db > -math.inf else ""
        energy = f" with {window.energy_eu:.3g} eu" if rule.energy_eu else ""
        kinds = f" {' or '.join(rule.kinds)}" if rule.kinds else ""
        count = f"{window.hits}{kinds} hit{'s' * (window.hits != 1)}"
        evidence = {"rule": name, **_fill(window), "hit_ids": [hit.id for hit in latest]}
        reason = f"{count}{loudness}{energy} within {_span(rule.window_s)} (rule {name})"
        return LevelChange(self.level, reason, evidence, tuple(hit.number for hit in latest))

    def _totals(self) -> dict[str, Any]:
        return {
            "level": self.level,
            "total_hits": self.total_hits,
            "total_energy_eu": self.total_energy_eu,
            "peak_amplitude_db": self.peak_amplitude_db,
        }


def _fill(window: _Window) -> dict[str, Any]:
    return {"window_s": window.rule.window_s, "hits": window.hits, "energy_eu": round(window.energy_eu, 3)}


def _span(seconds: float) -> str:
    for unit_s, unit in ((86_400, "days"), (3600, "h"), (60, "min")):
        if seconds > unit_s and seconds % unit_s == 0:
            return f"{seconds / unit_s:g} {unit}"
    return f"{seconds:g} s"
