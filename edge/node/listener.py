"""The front end as the node sees it: each event goes to its place, and its faults become system alerts."""

import math
import time

from edge.node import fit
from edge.node.conditions import Conditions
from edge.node.config import HealthSettings
from edge.node.ledger import Ledger
from edge.node.pipeline import Pipeline
from edge.node.sensor import SensorCheck
from edge.node.timeline import Timeline, boot_id
from firmware_bridge.link import Arrival
from firmware_bridge.stream import BareHit, Description, Event, Fault, Heartbeat, Pulse, Record, Restart

_MISMATCH_MEMORY_S = 60.0
_CLOCK_STEP_S = 5.0


class Listener:
    def __init__(
        self, settings: HealthSettings, ledger: Ledger, conditions: Conditions, pipeline: Pipeline
    ) -> None:
        self.timeline = Timeline(ledger.state.get("timeline", {}), boot_id(), time.monotonic())
        self.sensor = SensorCheck(settings, ledger, conditions)
        self.description: Description | None = None
        self.misfit: str | None = None  # why this front end cannot feed the bundle
        self.fault: str | None = None  # the link's latest, since the front end was last heard
        self.hits_wanted = math.inf
        self._settings, self._ledger = settings, ledger
        self._conditions, self._pipeline = conditions, pipeline
        self._heard_s = time.monotonic()
        self._span: tuple[float, float] | None = None  # of unbroken listening, in Unix time

    @property
    def is_listening(self) -> bool:
        return self._span is not None

    def take(self, arrivals: list[Arrival]) -> None:
        to_unix_s = time.time() - time.monotonic()
        timeline, add = self.timeline, self._pipeline.add
        for events, received_s, _ in arrivals:
            is_heard = False
            for event in events:
                if isinstance(event, (Record, BareHit)):
                    is_heard = True
                    if self.hits_wanted > 0:
                        self.hits_wanted -= 1
                        clock_s = timeline.place(event.device_s, received_s)
                        add(event, clock_s, received_s - timeline.lag_s + to_unix_s)
                else:
                    self._pipeline.flush()
                    is_heard |= isinstance(event, Heartbeat)
                    self._take_other(event, received_s)
            if is_heard:
                self._hear(received_s, received_s + to_unix_s)
        self._pipeline.flush()

    def review(self, now_s: float, has_backlog: bool) -> None:
        """Raise or clear the alerts that depend on time."""
        if now_s - self._heard_s > self._settings.silent_s and not has_backlog:
            self._end_span()
            mend = (
                "its power and its cable"
                if self.description
                else "its power, its cable, --protocol and --baud"
            )
            cause = self.fault or f"no hit and no heartbeat comes; check {mend}"
            self._conditions.report("silent", f"the front end is silent: {cause}")
        if self.description is not None:
            is_recent = now_s - self._pipeline.mismatch_s < _MISMATCH_MEMORY_S
            cause_of_mismatch = self.misfit or (self._pipeline.mismatch if is_recent else None)
            self._conditions.report(
                "mismatch", cause_of_mismatch and f"hits get no zone: {cause_of_mismatch}"
            )

    def check_fit(self) -> None:
        """Compare the front end with the bundle, after a change of either."""
        if self.description is None:
            return
        card = self._pipeline.locator.card
        self.misfit, self._pipeline.mismatch_s = fit.mismatch(self.description, card), -math.inf
        self.sensor.describe(self.description, card.preprocessing.window.channels)
        self._conditions.report("mismatch", self.misfit and f"hits get no zone: {self.misfit}")
        self._conditions.report("settings", fit.differences(self.description.acquisition, card))

    def save(self) -> None:
        self._ledger.keep("timeline", self.timeline.saved())
        if self._span is not None:
            self._ledger.add_listening(repr(self._span[0]), *self._span)

    def _take_other(self, event: Event, received_s: float) -> None:
        match event:
            case Heartbeat(device_s, noise):
                if device_s is not None:
                    self.timeline.place(device_s, received_s)
                if noise is not None:
                    self.sensor.hear_noise(noise)
            case Description() if event != self.description:
                self.description = event
                self.check_fit()
            case Pulse(record):
                self.sensor.hear_pulse(record, received_s)
            case Restart():
                self.timeline.restart()
            case Fault(reason):
                self.fault = reason
                self._end_span()

    def _hear(self, received_s: float, unix_s: float) -> None:
        if (
            self._span is not None
            and abs(unix_s - self._span[1] - (received_s - self._heard_s)) > _CLOCK_STEP_S
        ):
            self._end_span()  # the time of day has jumped, and the node did not listen through the jump
        self._span = (unix_s if self._span is None else self._span[0], unix_s)
        self._heard_s, self.fault = received_s, None
        self._conditions.report("silent", None)

    def _end_span(self) -> None:
        if self._span is not None:
            self.save()
            self._span = None
