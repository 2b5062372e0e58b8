"""All the zones' watches: their alerts, their retained messages and their saved state."""

import time

from edge.node.ledger import Ledger
from edge.node.messages import iso_time
from edge.node.outbox import Outbox
from edge.node.rule_settings import NOISE, Rules
from edge.node.rules import CLEAR, CRITICAL, HitMark, LevelChange, ZoneWatch

NOISE_WARNING = "noise has risen, and may hide damage"
_ZONE_PREFIX = "zone/"


class Zones:
    """The key `None` stands for the hits that have no zone, and `NOISE` for those of a noise kind."""

    def __init__(self, rules: dict[str | None, Rules], ledger: Ledger, outbox: Outbox) -> None:
        self._ledger, self._outbox = ledger, outbox
        self.watches: dict[str | None, ZoneWatch] = {}
        self.set_rules(rules)

    def set_rules(self, rules: dict[str | None, Rules]) -> None:
        """A zone that a new bundle lacks keeps its totals, and its critical level."""
        self.save()
        state = self._ledger.state
        known = [key.removeprefix(_ZONE_PREFIX) for key in state if key.startswith(_ZONE_PREFIX)]
        self.watches = {
            zone: ZoneWatch(rules.get(zone, {}), state.get(_key(zone))) for zone in (*rules, *known)
        }
        self._saved = dict.fromkeys(self.watches, 0)
        self._announced = dict.fromkeys(self.watches, -1)
        self._has_new_level = True
        standing = {
            alert["zone"] for alert in state.get("critical", {}).values() if alert["type"] != "system"
        }
        for zone, watch in self.watches.items():
            if watch.level == CRITICAL and zone not in standing:  # else it could never be acknowledged
                self._alert(zone, LevelChange(CRITICAL, "hits that were critical before the store broke", {}))

    def add(self, zone: str | None, hit: HitMark, time_s: float) -> bool:
        """Whether the hit changed the zone's level."""
        changes = self.watches[zone].add(hit)
        for change in changes:
            self._alert(zone, change, time_s)
        return bool(changes)

    def advance(self, clock_s: float) -> None:
        for zone, watch in self.watches.items():
            for change in watch.advance(clock_s):
                self._alert(zone, change)

    def acknowledge(self, zone: str | None, alert_id: str) -> None:
        change = self.watches.setdefault(zone, ZoneWatch({})).acknowledge()
        self._alert(zone, change._replace(evidence={"acknowledges": alert_id}))

    def save(self) -> None:
        for zone, watch in self.watches.items():
            if watch.changes != self._saved.get(zone):
                self._saved[zone] = watch.changes
                self._ledger.keep(_key(zone), watch.saved())

    def announce(self, is_due: bool) -> None:
        """Publish the zones that changed: at once after a new level, else when the caller finds it due."""
        if not (is_due or self._has_new_level):
            return
        self._has_new_level = False
        for zone, watch in self.watches.items():
            if zone and watch.changes != self._announced.get(zone):
                self._announced[zone] = watch.changes
                self._outbox.retain(
                    ("zone", zone), {"zone": zone, "time": iso_time(time.time()), **watch.activity()}
                )

    def _alert(self, zone: str | None, change: LevelChange, time_s: float | None = None) -> None:
        self._has_new_level = True
        fields = {"type": "zone", "zone": zone or None, "level": change.level, "reason": change.reason}
        is_raised = change.level != CLEAR
        if zone is None:
            fields |= {"type": "unlocated", "reason": "no zone for " * is_raised + change.reason}
        elif zone == NOISE:
            reason = f"{NOISE_WARNING}: {change.reason}" if is_raised else f"noise {change.reason}"
            fields |= {"type": "system", "reason": reason, "cause": "noise"}
        self._outbox.alert(fields | {"evidence": change.evidence}, time_s, change.hit_numbers)


def _key(zone: str | None) -> str:
    return _ZONE_PREFIX + zone if zone else "unlocated" if zone is None else "noise"
