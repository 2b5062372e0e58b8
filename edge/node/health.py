"""The health message, and the system alerts about the link, the load and the disk (docs/alerts.md)."""

import math
import time
from dataclasses import asdict
from typing import Any

from edge.node.messages import iso_time
from edge.node.parts import Parts
from edge.node.rule_settings import NOISE
from edge.node.rules import CLEAR, CRITICAL
from edge.node.zones import NOISE_WARNING

LOW_DISK_BYTES = 32 << 20
_LOSS_SHARE, _FEWEST_LOSSES, _LOSS_PERIOD_HITS = 0.05, 5, 200
_CALM_S = 60.0  # a fault that comes and goes must stay away this long before its alert is cleared


class Health:
    def __init__(self, interval_s: float, parts: Parts) -> None:
        self._interval_s, self._parts = interval_s, parts
        self._started_s, self._due_s = time.monotonic(), 0.0
        self._told: tuple[Any, ...] = ()
        self._period_start = (0, 0)  # hits received and lost
        self._lost = self._unstored = 0
        self._troubled_s: dict[str, float] = {}

    def review(self, now_s: float) -> None:
        """Raise or clear alerts."""
        shedder, log = self._parts.pipeline.shedder, self._parts.outbox.log
        overload = "the node is overloaded, and sheds hit messages, then waveforms; raise the threshold"
        self._report_flaky("overload", overload if shedder.sheds_messages else None, now_s)
        self._report_flaky("losses", self._losses(), now_s)
        unwritable = f"the log cannot be written ({log.error.strerror})" if log.error else None
        self._report_flaky("log", unwritable, now_s)
        self.review_store()

    def review_store(self) -> None:
        ledger, free_bytes = self._parts.ledger, self._parts.ledger.free_bytes()
        if corruption := ledger.take_corruption():
            reason = f"{corruption}. A new one is in use; hits, levels and unsent alerts may be lost"
            self._parts.conditions.standing.pop("store", None)  # each time is news
            self._parts.conditions.report("store", reason, CRITICAL)
        now_s, free_mb, problem = time.monotonic(), round(free_bytes / 1e6), None
        if ledger.write_error:
            problem = f"the disk is full or failing: the store cannot be written ({ledger.write_error})"
        elif ledger.unstored_waveforms > self._unstored:
            problem = "the disk is full or failing: waveforms could not be stored"
        self._unstored = ledger.unstored_waveforms
        self._report_flaky("disk", problem, now_s, free_mb=free_mb)
        warning = f"the disk is nearly full, with {free_mb} MB free; old hits make way for new"
        self._report_flaky("space", warning if free_bytes < LOW_DISK_BYTES else None, now_s, free_mb=free_mb)

    def tell(self, now_s: float) -> None:
        """Publish on schedule, and at once when the gist changes."""
        sensor = self._parts.listener.sensor
        gist = (
            self._parts.listener.is_listening,
            self._problems(),
            sensor.coupling,
            sensor.noise_db is None,
            [watch.level for watch in self._parts.zones.watches.values()],
        )
        is_starting = not self._told and not self._parts.listener.is_listening and now_s - self._started_s < 2
        if (gist != self._told or now_s >= self._due_s) and not is_starting:
            self._told, self._due_s = gist, now_s + self._interval_s
            self.publish("degraded" if self._problems() else "up")

    def tell_soon(self) -> None:
        self._due_s = 0.0

    def publish(self, status: str) -> None:
        message = self._message(status)
        self._parts.ledger.keep("health", message)
        self._parts.outbox.retain(("health",), message)

    def _report_flaky(self, cause: str, reason: str | None, now_s: float, **evidence: Any) -> None:
        if reason is not None:
            self._troubled_s[cause] = now_s
        if reason is not None or now_s - self._troubled_s.get(cause, -math.inf) > _CALM_S:
            self._parts.conditions.report(cause, reason, **evidence)

    def _losses(self) -> str | None:
        losses = self._parts.link.losses
        totals = (self._parts.link.hits - losses.lost_waveforms, losses.lost_hits + losses.lost_waveforms)
        received, lost = (total - start for total, start in zip(totals, self._period_start, strict=True))
        is_new, self._lost = totals[1] > self._lost, totals[1]
        if received + lost >= _LOSS_PERIOD_HITS:
            self._period_start = totals
        if is_new and lost >= max(_FEWEST_LOSSES, _LOSS_SHARE * (received + lost)):
            return (
                f"{lost} of the last {received + lost} hits, or their waveforms, were lost on the link; "
                "check the cable, the hit rate, and that nothing else reads the port"
            )
        return None

    def _problems(self) -> list[str]:
        problems = list(self._parts.conditions.standing.values())
        if self._parts.zones.watches[NOISE].level != CLEAR:
            problems.append(NOISE_WARNING)
        if not self._parts.listener.is_listening and "silent" not in self._parts.conditions.standing:
            problems.append(
                f"the front end is not heard: {self._parts.listener.fault or 'nothing has come yet'}"
            )
        broker, courier = self._parts.outbox.broker, self._parts.outbox.courier
        if broker and courier and (problem := broker.problem or courier.refusal):
            problems.append(f"broker {broker.address}: {problem}")
        return problems

    def _message(self, status: str) -> dict[str, Any]:
        pipeline, ledger, outbox, sensor = (
            self._parts.pipeline,
            self._parts.ledger,
            self._parts.outbox,
            self._parts.listener.sensor,
        )
        return {
            "status": status,
            "time": iso_time(time.time()),
            "problems": ["stopped"] * (status == "down") + self._problems(),
            "listening": status != "down" and self._parts.listener.is_listening,
            "interval_s": self._interval_s,
            "uptime_s": round(time.monotonic() - self._started_s, 1),
            "model_version": pipeline.locator.bundle.version,
            "runtime": pipeline.locator.runtime_name,
            "noise_db": sensor.noise_db and max(sensor.noise_db),
            "coupling": sensor.coupling,
            "coupling_note": sensor.coupling_note,
            "levels": {
                zone: watch.level
                for zone, watch in self._parts.zones.watches.items()
                if zone and watch.level != CLEAR
            },
            "unlocated_level": self._parts.zones.watches[None].level,
            "counters": {
                "hits": pipeline.hits,
                "unlocated_hits": pipeline.unlocated_hits,
                "noise_hits": pipeline.noise_hits,
                "maintenance_hits": pipeline.maintenance_hits,
                "unscored_hits": pipeline.unscored_hits,
                "clipped_hits": pipeline.clipped_hits,
                "alerts": outbox.alerts_raised,
                "pulses": sensor.pulses,
                **asdict(self._parts.link.losses),
                "shed_messages": outbox.shed_messages,
                "shed_waveforms": pipeline.shed_waveforms,
                "unstored_hits": ledger.unstored_hits,
                "unstored_waveforms": ledger.unstored_waveforms,
                "dropped_alerts": ledger.dropped_alerts,
                "unlogged_lines": outbox.log.lost_lines,
            },
            "backlog": {
                "alerts": outbox.undelivered,
                "link_bytes": self._parts.link.waiting_bytes,
                "lag_s": round(self._parts.listener.timeline.lag_s, 3),
            },
            "disk": {
                "free_mb": round(ledger.free_bytes() / 1e6, 1),
                "store_mb": round(ledger.size_bytes() / 1e6, 1),
                "limit_mb": ledger.limit_bytes / 1e6,
            },
        }
