"""Taking alerts from the store to the broker: in order, and until each has been accepted."""

import time
from collections import deque
from collections.abc import Callable

from edge.node.config import MqttSettings
from edge.node.messages import say
from edge.node.mqtt import Broker
from edge.node.store import Alert

_NO_SUBSCRIBERS = 0x10
_UNHEARD_RETRY_S, _REFUSED_RETRY_S = 0.5, 5.0
_RECEIPT_TIMEOUT_S = 30.0
# A broker that dies takes with it what it had accepted but not yet passed on, so the latest are sent again.
IN_DOUBT_S = 5.0
_MAX_IN_DOUBT = 200


class Courier:
    def __init__(self, broker: Broker, topic: str, delivered: int, settings: MqttSettings) -> None:
        self.accepted = delivered  # the number of the last alert that the broker accepted
        self.delivered = delivered  # and of the last that it has had time to pass on
        self._in_doubt: deque[tuple[float, int]] = deque()  # when accepted, alert number
        self.refusal: str | None = None
        self.is_unheard = False  # the broker has nobody to give the alerts to
        self._broker, self._topic, self._settings = broker, topic, settings
        self._connection = 0
        self._in_flight: deque[tuple[int, int]] = deque()  # message number, alert number
        self._is_flowing = False  # until one alert is accepted they go singly, so that none overtakes it
        self._next_s = self._progress_s = 0.0

    def service(self, last_alert: int, alerts_after: Callable[[int, int], list[Alert]]) -> None:
        broker, now_s = self._broker, time.monotonic()
        if broker.connections != self._connection or not broker.is_connected:
            self._connection, self._next_s, self.accepted = broker.connections, 0.0, self.delivered
            self._in_doubt.clear()
            self._start_over()
        if not broker.is_connected:
            return
        self._take_receipts(now_s)
        while self._in_doubt and (
            len(self._in_doubt) > _MAX_IN_DOUBT or now_s - self._in_doubt[0][0] > IN_DOUBT_S
        ):
            self.delivered = self._in_doubt.popleft()[1]
        if self._in_flight and now_s - self._progress_s > _RECEIPT_TIMEOUT_S:
            broker.drop("it does not acknowledge alerts")
            return
        sent = self._in_flight[-1][1] if self._in_flight else self.accepted
        room = (broker.max_in_flight if self._is_flowing else 1) - len(self._in_flight)
        if sent < last_alert and room > 0 and now_s >= self._next_s:
            if not self._in_flight:
                self._progress_s = now_s
            alerts = alerts_after(sent, room)
            self._in_flight += [(broker.send(self._topic, payload), number) for number, _, payload in alerts]
            # A broker drops what a subscriber cannot take in time, and tells nobody, so a backlog is paced.
            self._next_s = now_s + len(alerts) / self._settings.alerts_per_s

    def settle(self) -> None:
        """At an orderly stop, what a live broker has accepted counts as delivered."""
        self.delivered = self.accepted
        self._in_doubt.clear()

    def _take_receipts(self, now_s: float) -> None:
        receipts, self._broker.receipts = self._broker.receipts, []
        for message, reason in receipts:
            if message not in dict(self._in_flight):
                continue  # sent before starting over
            self._progress_s = now_s
            is_unheard = self._settings.wait_for_subscriber and reason.value == _NO_SUBSCRIBERS
            if is_unheard and not self.is_unheard:
                say(f"broker {self._broker.address}: nobody subscribes to {self._topic}, so alerts wait")
            self.is_unheard = is_unheard
            if reason.is_failure and self.refusal is None:
                say(f"broker {self._broker.address}: it refuses alerts ({reason}); they stay in the outbox")
            self.refusal = f"it refuses alerts ({reason}); check its ACL" if reason.is_failure else None
            if self.refusal or self.is_unheard or message != self._in_flight[0][0]:
                self._next_s = now_s + (_REFUSED_RETRY_S if self.refusal else _UNHEARD_RETRY_S)
                self._start_over()
            else:
                self.accepted, self._is_flowing = self._in_flight.popleft()[1], True
                self._in_doubt.append((now_s, self.accepted))

    def _start_over(self) -> None:
        self._in_flight.clear()
        self._is_flowing = False
