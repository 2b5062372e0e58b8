"""edge-node watch.

It never subscribes to alerts: a node would take that as their delivery, and drop them from its outbox.
"""

import secrets
import shutil
import sys
import time

from edge.node.broker_address import broker_address
from edge.node.config import MqttSettings
from edge.node.mqtt import Broker
from edge.schema import require
from edge.views.fleet import Fleet
from edge.views.words import moment

_CONNECT_S = 15.0
_SETTLE_S = 1.0  # with no more retained messages for this long, the table is whole
_REDRAW_S = 1.0
_HOME_AND_CLEAR = "\x1b[H\x1b[J"


def watch(settings: MqttSettings, is_once: bool) -> None:
    require(settings.url, "no broker is given; name it with --mqtt, or with [mqtt] in the file of --config")
    broker = Broker(broker_address(settings), f"aezone-watch-{secrets.token_hex(4)}", None, lambda _: None)
    broker.wait(_CONNECT_S)
    require(broker.is_connected, f"broker {broker.address}: {broker.problem or 'it does not answer'}")
    fleet, connections, draw_s, shown = Fleet(), 0, 0.0, None
    try:
        while True:
            if broker.connections != connections:
                connections, draw_s = broker.connections, time.monotonic() + _SETTLE_S
                broker.subscribe("aezone/+/health")
            broker.await_traffic(0.1)
            broker.service()
            messages, broker.inbox = broker.inbox, []
            for message in messages:
                if topic := fleet.hear(message.topic, bytes(message.payload), message.retain, time.time()):
                    broker.subscribe(topic)
                if message.retain and shown is None:
                    draw_s = time.monotonic() + _SETTLE_S
            if time.monotonic() < draw_s:
                continue
            if is_once:
                require(broker.is_connected, f"broker {broker.address}: {broker.problem}")
                print("\n".join(fleet.table(time.time())))
                return
            draw_s, shown = time.monotonic() + _REDRAW_S, _draw(fleet, broker, shown)
    finally:
        broker.close(0)


def _draw(fleet: Fleet, broker: Broker, shown: object) -> object:
    """A terminal is redrawn. A file or pipe gets a new table only when its gist differs from `shown`."""
    now_s = time.time()
    state = "" if broker.is_connected else f": {broker.problem}. THIS TABLE IS OLD"
    title = f"{moment(now_s)} UTC, broker {broker.address}{state}"
    gist = (
        state,
        [
            (node, row.status_at(now_s), tuple(row.problems), tuple(row.levels.items()))
            for node, row in fleet.nodes.items()
        ],
    )
    if sys.stdout.isatty():
        width, height = shutil.get_terminal_size()
        lines, room = fleet.table(now_s, width), max(height - 3, 3)
        more = [f"and {len(lines) - room} more; --once lists all"] * (len(lines) > room)
        print(_HOME_AND_CLEAR + "\n".join([title, *lines[:room], *more]), flush=True)
    elif gist != shown:
        print("\n".join([title, *fleet.table(now_s), ""]), flush=True)
    return gist
