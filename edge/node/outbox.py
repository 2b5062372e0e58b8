"""Everything that the node says, to the log and to the broker. Alerts go by way of the store."""

import math
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from edge.node.config import NodeConfig
from edge.node.ledger import Ledger
from edge.node.messages import Log, iso_time, say, to_json, topic
from edge.node.rules import CRITICAL

if TYPE_CHECKING:
    from edge.node.broker_address import BrokerAddress
    from edge.node.courier import Courier
    from edge.node.mqtt import Broker

_ALERTS_AT_ONCE = 500
_POLL_S = 0.002


class Outbox:
    def __init__(self, config: NodeConfig, ledger: Ledger, log: Log, address: "BrokerAddress | None") -> None:
        self.run_id = os.urandom(6).hex()  # random, so that ids stay new even if the store is lost
        self.log, self._ledger, self._name = log, ledger, config.name
        self.shed_messages = self.alerts_raised = 0
        self._hit_topic, self._alert_topic = topic(config.name, "hit"), topic(config.name, "alert")
        self._marks: dict[str, int] = ledger.state.get("outbox", {"logged": 0, "delivered": 0})
        ledger.last_alert = max(ledger.last_alert, *self._marks.values())  # the newest may be pruned
        self.broker: Broker | None = None
        self.courier: Courier | None = None
        if address is not None:
            self._use_broker(address, config)
        self._mark()

    @property
    def undelivered(self) -> int:
        return self._ledger.last_alert - self.courier.accepted if self.courier else 0

    @property
    def _has_deliveries_under_way(self) -> bool:
        broker, courier = self.broker, self.courier
        if not (broker and courier and self.undelivered) or courier.is_unheard or courier.refusal:
            return False
        return broker.is_connected or broker.is_connecting

    @property
    def patience_s(self) -> float:
        """How long the node may wait before it calls `service` again."""
        if self.broker and (self.broker.is_connecting or self.broker.is_congested):
            return 10 * _POLL_S
        return _POLL_S if self._has_deliveries_under_way else math.inf

    def hits(self, payloads: list[bytes], is_shedding: bool) -> None:
        self.log.write(self._hit_topic, payloads)
        if self.broker is not None and (is_shedding or not self.broker.publish(self._hit_topic, payloads)):
            self.shed_messages += len(payloads)

    def retain(self, levels: Sequence[str], payload: dict[str, Any]) -> None:
        retained_topic, text = topic(self._name, *levels), to_json(payload)
        self.log.write(retained_topic, [text.encode()])
        if self.broker is not None:
            self.broker.retain(retained_topic, text)

    def alert(
        self, fields: dict[str, Any], time_s: float | None = None, hit_numbers: Sequence[int] = ()
    ) -> None:
        """`fields` start with type, zone, level and reason. It goes out after the next commit."""
        self.alerts_raised += 1
        time_s = time.time() if time_s is None else time_s
        alert = {"id": f"{self.run_id}-a{self.alerts_raised}", "time": iso_time(time_s), **fields}
        self._ledger.add_alert(time_s, to_json(alert), hit_numbers)
        if alert["level"] == CRITICAL:
            self._ledger.keep("critical", self._ledger.state.get("critical", {}) | {alert["id"]: alert})

    def service(self) -> None:
        """Pass on the alerts that are committed."""
        ledger, logged = self._ledger, self._marks["logged"]
        while logged < ledger.last_alert and (alerts := ledger.alerts_after(logged, _ALERTS_AT_ONCE)):
            if not self.log.write(self._alert_topic, [payload.encode() for _, _, payload in alerts]):
                break
            logged = alerts[-1][0]
        if self.broker is not None and self.courier is not None:
            self.broker.service()
            self.courier.service(ledger.last_alert, ledger.alerts_after)
        self._mark(logged)

    def finish(self, timeout_s: float) -> None:
        """Give the broker a bounded time to take the waiting alerts."""
        deadline_s = time.monotonic() + timeout_s
        while self._has_deliveries_under_way and time.monotonic() < deadline_s:
            time.sleep(_POLL_S)
            self.service()
        if self.courier is not None:
            self.courier.settle()
            self._mark()

    def _mark(self, logged: int = 0) -> None:
        marks = {
            "logged": max(logged, self._marks["logged"]),
            "delivered": self.courier.delivered if self.courier else self._marks["delivered"],
        }
        if marks != self._marks:
            self._marks = marks
            self._ledger.keep("outbox", marks)
        self._ledger.settled_alerts = min(marks.values()) if self.courier else marks["logged"]

    def _use_broker(self, address: "BrokerAddress", config: NodeConfig) -> None:
        from edge.node.courier import Courier  # paho and TLS cost memory that a node without them can keep
        from edge.node.mqtt import Broker

        will = topic(config.name, "health"), to_json({"status": "down", "problems": ["connection lost"]})
        self.broker = Broker(address, topic(config.name).replace("/", "-"), will, say)
        self.courier = Courier(self.broker, self._alert_topic, self._marks["delivered"], config.mqtt)
