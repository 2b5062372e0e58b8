"""Where a recording's hits come from: the port itself, or the store of the node that holds it."""

import json
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Protocol

from edge.node import maintenance, requests, store
from edge.node.commands import reading
from edge.node.config import NodeConfig
from edge.node.messages import say
from edge.recording.breaks import Heard
from edge.schema import build, require
from firmware_bridge.errors import UserError
from firmware_bridge.link import Driver, Link
from firmware_bridge.port import LinkError
from firmware_bridge.stream import BareHit, Description, Event, Fault, Heartbeat, Losses, Record

_POLL_S = 0.1
_GREETING_S = 10.0
_NOISE_S = 3.0


class Source(Protocol):
    description: Description
    noise_db: float | None  # RMS over 1 µV, of the noisiest channel
    patience_s: float  # how late a hit may be reported

    def take(self) -> list[Heard]:
        """The new hits, after a short wait for some."""


class PortSource:
    patience_s = 0.2

    def __init__(self, config: NodeConfig, driver: Callable[[Losses], Driver], cleanup: ExitStack) -> None:
        require(
            config.port,
            f"no node is running on {config.state_folder}, and no port is given; name the front end's with "
            "--port, or give the --config, --name or --state of the node that reads it",
        )
        self._losses, self._lost = Losses(), 0
        self._link = Link(Path(config.port or ""), config.baud, driver(self._losses), self._losses)
        try:
            self._link.connect()
        except LinkError as error:
            hint = ", or borrow a node's stream with its --config" * ("in use" in str(error))
            raise UserError(f"{config.port}: {error}{hint}") from None
        self._link.start()
        cleanup.callback(self._link.stop)
        self._fault: str | None = None
        self._waiting: list[Event] = []
        self.noise_db: float | None = None
        self.description = self._greet()

    def take(self) -> list[Heard]:
        events, self._waiting = self._waiting or self._read(), []
        heard = [
            Heard(event.device_s, event if isinstance(event, Record) else None)
            for event in events
            if isinstance(event, Record | BareHit)
        ]
        if self._losses.lost_hits > self._lost:
            self._lost = self._losses.lost_hits
            say("a hit was lost on the link; check which point is asked for before you go on")
        return heard

    def _greet(self) -> Description:
        """Wait for the settings and a first reading of the noise."""
        description, deadline_s = None, time.monotonic() + _GREETING_S
        while time.monotonic() < deadline_s:
            events = self._read()
            for place, event in enumerate(events):
                if isinstance(event, Description) and description is None:
                    description, deadline_s = event, time.monotonic() + _NOISE_S
                elif description and isinstance(event, Heartbeat) and event.noise_rms_volts:
                    loudest = max(event.noise_rms_volts)
                    require(loudest > 0, "the sensor carries no signal at all; check it and its cable")
                    self.noise_db, self._waiting = 20 * math.log10(loudest / 1e-6), events[place:]
                    return description
        if description is None:
            raise UserError(
                f"{self._link.path}: no front end answers; check its power, --protocol and --baud"
            )
        return description

    def _read(self) -> list[Event]:
        events = [event for arrival in self._link.take(_POLL_S, 1000) for event in arrival.events]
        for event in events:
            if isinstance(event, Fault) and event.reason != self._fault:
                self._fault = event.reason
                say(f"{self._link.path}: {event.reason}; waiting for it")
            elif isinstance(event, Heartbeat) and self._fault:
                self._fault = None
                say(f"{self._link.path} is back")
        return events


class NodeSource:
    """Borrows a running node's stream. The period ends when this process lets go of the lease, or dies."""

    patience_s = 1.0  # the node commits its hits in batches

    def __init__(self, folder: Path, minutes: float, purpose: str, cleanup: ExitStack) -> None:
        self._folder = folder
        cleanup.callback(self._await_end)
        self._is_lent = False
        refusal = "another edge-node record is using this node; end that one first"
        cleanup.enter_context(requests.hold(folder / maintenance.LEASE, refusal))
        loan = json.loads(requests.ask(folder, {"action": "borrow", "minutes": minutes, "purpose": purpose}))
        self._is_lent, self._last_hit = True, loan["last_hit"]
        self.description, self.noise_db = build(Description, loan["description"]), loan["noise_db"]
        self.bundle_path, self.version = Path(loan["bundle"]), loan["version"]
        say(f"borrowing the running node's stream: its hits raise no alerts for up to {minutes:g} min")

    def take(self) -> list[Heard]:
        time.sleep(_POLL_S)
        with reading(self._folder) as database:
            query = "SELECT number, time_s, kind FROM hits WHERE number > ? ORDER BY number LIMIT 1000"
            rows = database.execute(query, (self._last_hit,)).fetchall()
            heard = [
                Heard(time_s, store.read_record(database, number))
                for number, time_s, kind in rows
                if kind == store.MAINTENANCE_KIND
            ]
        self._last_hit = rows[-1][0] if rows else self._last_hit
        require(
            heard or self._is_under_maintenance(),
            "the maintenance period has ended, so stop breaking leads; run the same command to go on",
        )
        return heard

    def _is_under_maintenance(self) -> bool:
        with reading(self._folder) as database:
            standing = store.read_state(database, {}).get("conditions", {})
        return maintenance.CAUSE in standing and requests.is_running(self._folder)

    def _await_end(self) -> None:
        deadline_s = time.monotonic() + _GREETING_S
        with suppress(UserError):
            while self._is_lent and self._is_under_maintenance() and time.monotonic() < deadline_s:
                time.sleep(_POLL_S)
