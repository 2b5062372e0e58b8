"""edge-node doctor: check all that a node needs, and say how to mend what is wrong."""

import ctypes
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from edge.node import deployment, fit, requests, store
from edge.node.broker_address import broker_address
from edge.node.commands import saved_state
from edge.node.config import NodeConfig
from edge.node.health import LOW_DISK_BYTES
from edge.node.messages import iso_time
from edge.node.mqtt import Broker
from edge.runtimes import INSTALL_HINTS, RUNTIMES, installed_package
from edge.schema import require
from firmware_bridge.errors import UserError
from firmware_bridge.link import Link
from firmware_bridge.native.driver import NativeDriver
from firmware_bridge.port import LinkError, stable_name
from firmware_bridge.stream import Description, Fault, Losses

_LISTEN_S = 4.0
_BROKER_S = 10.0
_CLOCK_UNSYNCHRONIZED = 5  # adjtimex's TIME_ERROR
_DAY_S = 86_400


class CautionError(UserError):
    """The node will run, but not at its best."""


def examine(config: NodeConfig) -> int:
    """Print a line for each check, and return the exit status."""
    doctor, failures = Doctor(config), 0
    checks: list[Callable[[], str]] = [
        *(doctor.runtime, doctor.bundle, doctor.port, doctor.broker, doctor.clock, doctor.disk, doctor.store)
    ]
    for check in checks:
        try:
            verdict, finding = "ok", check()
        except CautionError as caution:
            verdict, finding = "warn", str(caution)
        except (UserError, OSError) as error:
            verdict, finding, failures = "FAIL", str(error), failures + 1
        print(f"{verdict:<5}{check.__name__:<8} {finding}", flush=True)
    return int(failures > 0)


class Doctor:
    def __init__(self, config: NodeConfig) -> None:
        self._config, self._folder = config, config.state_folder
        self._deployed: deployment.Deployment | None = None
        self._crashes = False

    def runtime(self) -> str:
        wanted = [self._config.runtime] if self._config.runtime else list(RUNTIMES)
        found = [f"{name} ({package})" for name in wanted if (package := installed_package(name))]
        require(found, f"none is installed; {', or '.join(INSTALL_HINTS[name] for name in wanted)}")
        # A release built for a newer CPU dies on an illegal instruction, so it is tried in another process.
        trial = [sys.executable, "-m", "edge.cli", "locate", self._config.bundle, os.devnull]
        trial += ["--runtime", self._config.runtime] if self._config.runtime else []
        if (status := subprocess.run(trial, capture_output=True, check=False).returncode) < 0:
            self._crashes = True
            raise UserError(
                f"it crashes on this CPU ({signal.strsignal(-status)}); "
                "choose the other with --runtime, or install another release of it"
            )
        return ", ".join(found)

    def bundle(self) -> str:
        if self._crashes:
            raise CautionError("not tried; mend the runtime first")
        self._deployed = deployed = deployment.current(self._config)
        require(deployed.problem is None, f"{deployed.problem}")
        locator, origin = (
            deployed.locator,
            "from edge-node update" if deployed.is_update else self._config.bundle,
        )
        knows = f"{len(locator.card.zones)} zones, {len(locator.card.readout.kinds)} kinds"
        return f"{locator.bundle.version} ({origin}), {knows}, right answers on {locator.runtime_name}"

    def port(self) -> str:
        require(self._config.port, "none is given; name it with --port, or with port in node.toml")
        path = Path(self._config.port or "")
        if requests.is_running(self._folder):  # opening the port would take the node's bytes
            problems = self._node_problems(is_broker=False)
            require(not problems, f"the running node reports: {'; '.join(problems)}")
            return f"{path} is in use by the running node, which reports no problem"
        if self._deployed is None and self._config.protocol == "spotwave":
            require(path.exists(), f"{path}: no such port; plug the front end in")
            raise CautionError(f"{path} is there, but cannot be tried without a bundle; mend that first")
        description = self._listen(path)
        if self._deployed is not None:
            card = self._deployed.locator.card
            misfit = fit.mismatch(description, card)
            require(misfit is None, f"{path} cannot feed this bundle: {misfit}")
            if difference := fit.differences(description.acquisition, card):
                raise CautionError(f"{difference}; set the front end as it was, or calibrate again")
        if stable_name(path) != path:
            raise CautionError(f"{path} answers, but may get another number at boot; use {stable_name(path)}")
        rate_hz = description.acquisition.sample_rate_hz
        return f"{path} answers: {description.channels} channel(s) at {rate_hz:,.0f} Hz"

    def broker(self) -> str:
        if self._config.mqtt.url is None:
            return "none is given, so alerts go to the log alone"
        broker = Broker(
            broker_address(self._config.mqtt), f"aezone-doctor-{os.getpid()}", None, lambda _: None
        )
        broker.wait(_BROKER_S)
        is_connected, problem = broker.is_connected, broker.problem or "it does not answer"
        broker.close(0)
        require(is_connected, f"{broker.address}: {problem}. Check that it runs, and the URL in --mqtt")
        if requests.is_running(self._folder) and (problems := self._node_problems(is_broker=True)):
            raise UserError(f"the running node reports: {problems[0]}")
        return f"{broker.address} accepts the node{', over TLS' if broker.address.tls else ''}"

    def clock(self) -> str:
        now_s, mend = time.time(), "run 'sudo timedatectl set-ntp true', or fit a real-time clock"
        is_plausible = now_s > Path(__file__).stat().st_mtime - _DAY_S
        require(is_plausible, f"it reads {iso_time(now_s)}, which is before aezone was installed; {mend}")
        # With no mode set in its zeroed argument, adjtimex only reads.
        if (
            sys.platform == "linux"
            and ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(512)) == _CLOCK_UNSYNCHRONIZED
        ):
            raise CautionError(f"it reads {iso_time(now_s)}, unsynchronized, so times may be off; {mend}")
        return iso_time(now_s)

    def disk(self) -> str:
        folder = next(path for path in (self._folder, *self._folder.resolve().parents) if path.exists())
        is_writable = folder.is_dir() and os.access(folder, os.W_OK)
        require(is_writable, f"cannot write in {folder}; run as the node's user, or choose another --state")
        free_bytes = shutil.disk_usage(folder).free
        require(
            free_bytes >= LOW_DISK_BYTES,
            f"{folder} has only {free_bytes / 1e6:.0f} MB free; delete something",
        )
        limit_mb, path = self._config.store_limit_bytes / 1e6, self._folder / store.FILE_NAME
        finding = f"{free_bytes / 1e6:,.0f} MB free in {folder}, for a store of up to {limit_mb:,.0f} MB"
        if free_bytes + (path.stat().st_size if path.exists() else 0) < limit_mb * 1e6:
            raise CautionError(f"{finding}; lower store.limit_mb in node.toml")
        return finding

    def store(self) -> str:
        path = self._folder / store.FILE_NAME
        if not path.exists():
            return "none yet; the node makes it"
        try:
            with closing(store.connect(path)) as database:
                store.check(database, path, is_whole=True)
                critical = store.read_state(database, {}).get("critical", {})
        except sqlite3.Error as error:
            mend = "stop the node and move it away" if store.is_corruption(error) else "run this with sudo"
            raise UserError(f"{path} cannot be read ({error}); {mend}") from None
        if critical:
            raise CautionError(
                f"sound, but {len(critical)} critical alert(s) stand; see edge-node ack --list"
            )
        return f"{path} is sound"

    def _node_problems(self, is_broker: bool) -> list[str]:
        problems = saved_state(self._folder).get("health", {}).get("problems", [])
        return [text for text in problems if text.startswith("broker ") == is_broker and text != "stopped"]

    def _listen(self, path: Path) -> Description:
        losses = Losses()
        driver = self._deployed.driver(losses) if self._deployed else NativeDriver(losses)
        link, deadline_s = Link(path, self._config.baud, driver, losses), time.monotonic() + _LISTEN_S
        try:
            link.connect()
        except LinkError as error:
            raise UserError(f"{path}: {error}") from None
        link.start()
        try:
            while time.monotonic() < deadline_s:
                for event in (event for arrival in link.take(0.1, 1) for event in arrival.events):
                    if isinstance(event, Description):
                        return event
                    if isinstance(event, Fault):
                        raise UserError(f"{path}: {event.reason}")
        finally:
            link.stop()
        if losses.junk_bytes:
            raise UserError(f"{path} sends bytes but no frames; check --baud and --protocol")
        raise UserError(f"{path} opens but is silent; check the front end's power, and --protocol")
