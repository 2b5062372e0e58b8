"""Taking alerts from the store to the broker: in order, and until each has been accepted."""

import time
from collections import deque
from collections.abc import Callable

from edge.node.messages import say
from edge.node.mqtt import Broker
from edge.node.store import Alert

_NO_SUBSCRIBERS = 0x10
_UNHEARD_RETRY_S, _REFUSED_RETRY_S = 0.5, 5.0
_RECEIPT_TIMEOUT_S = 30.0
# A broker drops what a subscriber cannot take in time, and tells nobody, so a backlog goes out at a pace.
_ALERTS_PER_S = 2000


class Courier:
    def __init__(self, broker: Broker, topic: str, delivered: int, wait_for_subscriber: bool) -> None:
        self.delivered = delivered  # the number of the last alert that was accepted
        self.refusal: str | None = None
        self.is_unheard = False  # the broker has nobody to give the alerts to
        self._broker, self._topic, self._wait_for_subscriber = broker, topic, wait_for_subscriber
        self._connection = 0
        self._in_flight: deque[tuple[int, int]] = deque()  # message number, alert number
        self._is_flowing = False  # until one alert is accepted they go singly, so that none overtakes it
        self._next_s = self._progress_s = 0.0

    def service(self, last_alert: int, alerts_after: Callable[[int, int], list[Alert]]) -> None:
        broker, now_s = self._broker, time.monotonic()
        if broker.connections != self._connection:
            self._connection, self._next_s = broker.connections, 0.0
            self._start_over()
        self._take_receipts(now_s)
        if not broker.is_connected:
            return
        if self._in_flight and now_s - self._progress_s > _RECEIPT_TIMEOUT_S:
            broker.drop("it does not acknowledge alerts")
            return
        sent = self._in_flight[-1][1] if self._in_flight else self.delivered
        room = (broker.max_in_flight if self._is_flowing else 1) - len(self._in_flight)
        if sent < last_alert and room > 0 and now_s >= self._next_s:
            if not self._in_flight:
                self._progress_s = now_s
            alerts = alerts_after(sent, room)
            self._in_flight += [(broker.send(self._topic, payload), number) for number, _, payload in alerts]
            self._next_s = now_s + len(alerts) / _ALERTS_PER_S

    def _take_receipts(self, now_s: float) -> None:
        receipts, self._broker.receipts = self._broker.receipts, []
        for message, reason in receipts:
            if message not in dict(self._in_flight):
                continue  # sent before starting over
            self._progress_s = now_s
            self.is_unheard = self._wait_for_subscriber and reason.value == _NO_SUBSCRIBERS
            if reason.is_failure and self.refusal is None:
                say(f"broker {self._broker.address}: it refuses alerts ({reason}); they stay in the outbox")
            self.refusal = f"it refuses alerts ({reason}); check its ACL" if reason.is_failure else None
            if self.refusal or self.is_unheard or message != self._in_flight[0][0]:
                self._next_s = now_s + (_REFUSED_RETRY_S if self.refusal else _UNHEARD_RETRY_S)
                self._start_over()
            else:
                self.delivered, self._is_flowing = self._in_flight.popleft()[1], True

    def _start_over(self) -> None:
        self._in_flight.clear()
        self._is_flowing = False
