"""The connection to the broker, on paho.

The node's own loop drives it: paho's thread dies unseen on an exception. Each connection gets a new client,
so that paho's queue, which is in memory and may double a message, never holds anything over.

Messages that need no receipt are framed here and written a batch at a time, since paho's way with each one
costs as much as its network pass. They take turns with paho's own packets on its socket.
"""

import select
import ssl
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import lru_cache
from threading import Thread
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from edge.node.broker_address import BrokerAddress

_KEEPALIVE_S = 20
_FIRST_RETRY_S, _LAST_RETRY_S = 0.25, 5.0
_STEADY_S = 30.0  # two nodes of one name throw each other off, and must not do so at full speed
_MAX_IN_FLIGHT = 20
_PUBLISH = 0x30


class Broker:
    def __init__(
        self, address: BrokerAddress, client_id: str, will: tuple[str, str] | None, say: Callable[[str], None]
    ) -> None:
        self.address, self._say = address, say
        self.problem: str | None = None  # why there is no connection
        self.is_connected = False
        self.connections = 0
        self.max_in_flight = _MAX_IN_FLIGHT
        self.receipts: list[tuple[int, ReasonCode]] = []  # for the caller to take
        self.inbox: list[MQTTMessage] = []  # likewise, after `subscribe`
        self._client_id, self._will = client_id, will
        self._client: Client | None = None
        self._dialling: Future[Client] | None = None
        self._retry_s, self._delay_s, self._connected_s = 0.0, _FIRST_RETRY_S, 0.0
        self._retained: dict[str, str] = {}
        self._stale: set[str] = set()
        self._unsent = bytearray()

    @property
    def is_connecting(self) -> bool:
        return not self.is_connected and (self._dialling or self._client) is not None

    @property
    def is_congested(self) -> bool:
        return self._client is not None and (bool(self._unsent) or self._client.want_write())

    def service(self) -> None:
        """Do whatever is due, without waiting."""
        if self._client is None:
            self._dial()
        if (client := self._client) is None:
            return
        try:
            status = client.loop_read() or client.loop_misc() or self._write()
        except Exception as error:  # whatever a peer's bytes do to paho, the node must go on
            self.drop(f"the connection failed ({error})")
            return
        if status or client.socket() is None:
            hint = "the connection was lost" if self.is_connected else "it hung up; check for TLS and MQTT 5"
            self.drop(self._refusal or hint)
        for topic in sorted(self._stale):
            if self.publish(topic, [self._retained[topic].encode()], retain=True):
                self._stale.remove(topic)

    def wait(self, timeout_s: float) -> None:
        """Give a first attempt to connect this long."""
        deadline_s = time.monotonic() + timeout_s
        self.service()
        while self.is_connecting and time.monotonic() < deadline_s:
            time.sleep(0.005)
            self.service()

    def publish(self, topic: str, payloads: list[bytes], retain: bool = False) -> bool:
        """All or none, at best effort: false if there is no connection, or it has no room."""
        # paho may be half way through a packet; and an alert must not wait behind more hits.
        if not self.is_connected or self.is_congested:
            return False
        self._unsent += b"".join([_header(topic, len(payload), retain) + payload for payload in payloads])
        return not self._write()

    def retain(self, topic: str, payload: str) -> None:
        """Publish now if possible, and again on every new connection."""
        self._retained[topic] = payload
        if not self.publish(topic, [payload.encode()], retain=True):
            self._stale.add(topic)

    def send(self, topic: str, payload: str) -> int:
        """Publish at QoS 1 on a live connection. The number comes back with the receipt."""
        assert self._client is not None
        number = self._client.publish(topic, payload, qos=1).mid
        self._write()
        return number

    def subscribe(self, topic: str) -> None:
        """For as long as this connection lasts."""
        if self._client is not None:
            self._client.subscribe(topic)
            self._write()

    def await_traffic(self, timeout_s: float) -> None:
        connection: Any = self._client and self._client.socket()
        if connection is None:
            time.sleep(min(timeout_s, 0.02))
        elif not (isinstance(connection, ssl.SSLSocket) and connection.pending()):
            select.select([connection], [], [], timeout_s)

    def drop(self, problem: str) -> None:
        """Give the connection up, and try again later."""
        if self._client is not None and (connection := self._client.socket()) is not None:
            connection.close()
        if problem != self.problem:
            self._say(f"broker {self.address}: {problem}")
        now_s = time.monotonic()
        if self.is_connected and now_s - self._connected_s > _STEADY_S:
            self._delay_s = _FIRST_RETRY_S
        self._retry_s, self._delay_s = now_s + self._delay_s, min(1.5 * self._delay_s, _LAST_RETRY_S)
        self._client, self.is_connected, self.problem = None, False, problem
        self._unsent.clear()

    def close(self, timeout_s: float) -> None:
        """Send what is still waiting, and leave without the last will."""
        deadline_s = time.monotonic() + timeout_s
        while self.is_connected and (self.is_congested or self._stale) and time.monotonic() < deadline_s:
            time.sleep(0.005)
            self.service()
        if self._client is not None and self.is_connected:
            self._client.disconnect()
            self._write()

    def _write(self) -> MQTTErrorCode:
        """As much as the socket takes. A failure shows again in the next `service`."""
        connection: Any = self._client and self._client.socket()
        if self._client is None or connection is None:
            return MQTTErrorCode.MQTT_ERR_NO_CONN
        try:
            while self._unsent:
                del self._unsent[: connection.send(self._unsent)]
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return MQTTErrorCode.MQTT_ERR_SUCCESS
        except OSError:
            return MQTTErrorCode.MQTT_ERR_CONN_LOST
        return self._client.loop_write() if self._client.want_write() else MQTTErrorCode.MQTT_ERR_SUCCESS

    def _dial(self) -> None:
        if self._dialling is None and time.monotonic() >= self._retry_s:
            self._dialling, self._refusal = Future(), ""
            # Looking up a name and shaking hands block, so they get a thread.
            Thread(target=self._connect, args=(self._dialling,), daemon=True).start()
        elif self._dialling is not None and self._dialling.done():
            dialled, self._dialling = self._dialling, None
            if (error := dialled.exception()) is None:
                self._client = dialled.result()
            elif isinstance(error, ssl.SSLCertVerificationError):
                self.drop(
                    f"its certificate is not trusted ({error.verify_message}); check ca_file and the clock"
                )
            else:
                self.drop(f"cannot connect ({error})")

    def _connect(self, dialled: "Future[Client]") -> None:
        try:
            client = Client(CallbackAPIVersion.VERSION2, self._client_id, protocol=MQTTv5)
            client.on_connect, client.on_publish = self._on_connect, self._on_receipt
            client.on_message = lambda _client, _data, message: self.inbox.append(message)
            client.max_inflight_messages_set(0)
            if self.address.tls:
                client.tls_set_context(self.address.tls)
            if self.address.username:
                client.username_pw_set(self.address.username, self.address.password)  # type: ignore[arg-type]
            if self._will:
                client.will_set(*self._will, qos=1, retain=True)
            client.connect(self.address.host, self.address.port, _KEEPALIVE_S, clean_start=True)
            client.on_socket_register_write = lambda *_: None  # now paho writes only when it is told to
            dialled.set_result(client)
        except Exception as error:
            dialled.set_exception(error)

    def _on_connect(self, _client: Client, _data: Any, _flags: Any, reason: ReasonCode, limits: Any) -> None:
        if reason.is_failure:
            self._refusal = f"it refuses the login ({reason}); check the user name and the password"
            return
        if self.problem:
            self._say(f"broker {self.address}: connected")
        self.is_connected, self.problem, self._connected_s = True, None, time.monotonic()
        self.connections += 1
        self.max_in_flight = min(_MAX_IN_FLIGHT, getattr(limits, "ReceiveMaximum", _MAX_IN_FLIGHT))
        self.receipts.clear()
        self._stale = set(self._retained)

    def _on_receipt(self, _client: Client, _data: Any, number: int, reason: ReasonCode, _: Any) -> None:
        self.receipts.append((number, reason))


@lru_cache(maxsize=256)
def _header(topic: str, payload_bytes: int, retain: bool) -> bytes:
    """What comes before the payload in an MQTT 5 PUBLISH packet at QoS 0, with no properties."""
    name = topic.encode()
    variable = len(name).to_bytes(2) + name + b"\0"
    fixed, rest = [_PUBLISH | retain], len(variable) + payload_bytes
    while rest > 0x7F:  # the length, seven bits at a time
        fixed.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*fixed, rest]) + variable
