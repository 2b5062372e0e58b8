"""edge-node run: putting the parts together, and the loop that drives them."""

import gc
import math
import os
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from edge.node import deployment, requests
from edge.node.conditions import Conditions
from edge.node.config import NodeConfig
from edge.node.control import Control
from edge.node.health import Health
from edge.node.ledger import Ledger
from edge.node.listener import Listener
from edge.node.maintenance import Maintenance
from edge.node.messages import Log, say
from edge.node.outbox import Outbox
from edge.node.parts import Parts
from edge.node.pipeline import Pipeline
from edge.node.watchdog import Watchdog
from edge.node.zones import Zones
from firmware_bridge.errors import UserError
from firmware_bridge.link import Link
from firmware_bridge.port import LinkError
from firmware_bridge.stream import Losses

_TICK_S = 0.25
_ZONE_MESSAGE_S = 5.0
_PORT_GRACE_S = 1.5  # udev, or an emulator started beside the node, may still be making the port
_BROKER_GRACE_S = 2.0
_PULSE_CALM_S = 5.0
_FAREWELL_S = 5.0
_GIVE_WAY = 5
_COLLECT_AFTER_OBJECTS = 5000


def run_node(config: NodeConfig, max_hits: int | None = None) -> None:
    if not config.port:
        raise UserError("no port is given; name the front end's with --port, or with port in node.toml")
    with ExitStack() as cleanup:
        node = Node(config, cleanup)
        if config.page is not None:
            from edge.views.server import serve_page  # a node without a page keeps that memory

            cleanup.enter_context(serve_page(config))
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, node.ask_to_stop)
        node.run(max_hits)


class Node:
    def __init__(self, config: NodeConfig, cleanup: ExitStack) -> None:
        self._config, self._is_stopping = config, False
        self._board = config.board_profile
        address = None
        if config.mqtt.url is not None:
            from edge.node.broker_address import broker_address  # ssl is loaded only for a broker

            address = broker_address(config.mqtt)
        deployed = deployment.current(config)
        cleanup.enter_context(requests.lock_state(config.state_folder))
        self._ledger = ledger = Ledger(config.state_folder, config.store_limit_bytes)
        cleanup.callback(ledger.close)
        self._outbox = outbox = Outbox(config, ledger, Log(Path(config.log) if config.log else None), address)
        conditions, losses = Conditions(ledger, outbox), Losses()
        self._link = link = Link(Path(config.port or ""), config.baud, deployed.driver(losses), losses)
        self._zones = zones = Zones(deployed.rules, ledger, outbox)
        self._pipeline = pipeline = Pipeline(deployed.locator, ledger, outbox, zones)
        self._listener = listener = Listener(config.health, ledger, conditions, pipeline)
        self._maintenance = maintenance = Maintenance(config.state_folder, pipeline, conditions)
        parts = Parts(link, listener, pipeline, zones, conditions, ledger, outbox, maintenance)
        self._health = Health(config.health.interval_s, parts)
        self._control = Control(config, deployed, parts, self._settle)
        self._watchdog = Watchdog()
        self._tick_s = self._zones_s = 0.0
        if deployed.is_update:
            say(f"using the bundle from edge-node update in place of {config.bundle}")
        conditions.report("bundle", deployed.problem)
        self._health.review_store()
        if ledger.due_s == 0:  # these alerts must not be lost if the port is missing
            self._commit()

    def ask_to_stop(self, number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second signal ends even a node whose log is blocked
        self._is_stopping = True

    def run(self, max_hits: int | None) -> None:
        self._connect()
        self._listener.hits_wanted = max_hits or math.inf
        self._link.start(max_hits)
        if sys.platform == "linux" and len(os.sched_getaffinity(0)) == 1:
            # A port holds only a few hits, so on one core its thread must be able to interrupt this one.
            os.nice(_GIVE_WAY)
        # What exists by now stays, and hits leave no cycles, so collecting would only hold them up.
        gc.freeze()
        gc.set_threshold(_COLLECT_AFTER_OBJECTS)
        try:
            if self._outbox.broker:
                self._outbox.broker.wait(_BROKER_GRACE_S)
            locator = self._pipeline.locator
            say(
                f"listening on {self._link.path} with bundle {locator.bundle.version} "
                f"({locator.runtime_name}); state in {self._config.state_folder}"
            )
            self._watchdog.notify("READY=1")
            while not self._is_stopping and self._listener.hits_wanted > 0:
                self._step()
            self._link.stop()
            while arrivals := self._link.take(0, self._board.max_batch_hits):
                self._listener.take(arrivals)
                self._flush()
        finally:
            self._link.stop()
            self._leave()
        if self._ledger.write_error:
            raise UserError(f"the last hits could not be stored ({self._ledger.write_error}); free some disk")
        if self._outbox.log.error:
            raise self._outbox.log.error

    def _connect(self) -> None:
        deadline_s = time.monotonic() + _PORT_GRACE_S
        while not self._link.path.exists() and time.monotonic() < deadline_s:
            time.sleep(0.05)
        try:
            self._link.connect()
        except LinkError as error:
            if not self._config.unattended:
                raise UserError(f"{self._link.path}: {error}") from None
            say(f"{self._link.path}: {error}")

    def _step(self) -> None:
        due_s = min(self._tick_s, self._ledger.due_s)
        timeout_s = min(due_s - time.monotonic(), self._outbox.patience_s)
        self._listener.take(self._link.take(timeout_s, self._board.max_batch_hits))
        pipeline, now_s = self._pipeline, time.monotonic()
        if self._listener.misfit and pipeline.hits == pipeline.unscored_hits and not self._config.unattended:
            raise UserError(f"{self._link.path} cannot feed this bundle: {self._listener.misfit}")
        if now_s >= self._tick_s:
            self._tick_s = now_s + _TICK_S
            self._tick(now_s)
        self._flush()

    def _tick(self, now_s: float) -> None:
        link, listener = self._link, self._listener
        losses = link.losses.lost_hits + link.losses.lost_waveforms
        self._pipeline.shedder.update(now_s, link.saturated_s, listener.timeline.lag_s, losses)
        self._zones.advance(listener.timeline.clock_s)
        listener.review(now_s, has_backlog=link.waiting_bytes > 0 and listener.fault is None)
        has_time = (
            now_s - link.saturated_s > _PULSE_CALM_S
        )  # behind a backlog, a response would come too late
        if listener.is_listening and has_time and listener.sensor.is_pulse_due(now_s):
            link.fire_pulser()
        self._maintenance.review(now_s)
        requests.serve(self._config.state_folder, self._control.handle)
        self._health.review(now_s)
        self._flush()
        if now_s >= self._zones_s:
            self._zones_s = now_s + _ZONE_MESSAGE_S
            self._outbox.log.follow_rotation()
            self._zones.announce(is_due=True)
        self._health.tell(now_s)
        self._watchdog.feed(now_s, link.progress_s)
        if isinstance(self._outbox.log.error, BrokenPipeError):
            self._is_stopping = True

    def _flush(self) -> None:
        if time.monotonic() >= self._ledger.due_s:
            self._commit()
        self._outbox.service()
        self._zones.announce(is_due=False)

    def _commit(self) -> None:
        """Hits, alerts and the state of the rules go to disk together, so a crash cannot part them."""
        self._zones.save()
        self._listener.save()
        self._ledger.commit()
        if self._ledger.corruption:
            self._health.review_store()
            self._ledger.commit()

    def _settle(self) -> None:
        """Make a request's work durable, and known."""
        self._commit()
        self._health.tell_soon()

    def _leave(self) -> None:
        outbox, now_s = self._outbox, time.monotonic()
        self._watchdog.notify("STOPPING=1")
        self._maintenance.end("the node has stopped")
        self._commit()
        self._listener.review(now_s, has_backlog=True)
        self._health.review(now_s)
        self._flush()
        self._zones.announce(is_due=True)
        outbox.finish(_FAREWELL_S)
        self._health.publish("down")
        self._commit()
        if outbox.broker:
            outbox.broker.close(1.0)
            if outbox.undelivered:
                say(f"alerts left in the outbox for the next run: {outbox.undelivered}")
