"""Real processes for tests and benchmarks: the emulator, the node, mosquitto and a subscriber."""

import getpass
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from edge.node import store
from firmware_bridge.hit_file import save_hits
from tests.models import make_bundle

PATIENCE_S = 120


def wait_for(condition, what="a condition", timeout_s=PATIENCE_S):
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def select(payloads, **fields):
    return [
        payload for payload in payloads if all(payload.get(key) == value for key, value in fields.items())
    ]


class Process:
    """A command whose output goes to files, so that it never blocks on a pipe."""

    def __init__(self, command, stem, env=None, stdin=subprocess.DEVNULL, cwd=None):
        self.out, self.err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self.out.open("wb") as out, self.err.open("wb") as err:
            self.popen = subprocess.Popen(
                [str(word) for word in command],
                stdin=stdin,
                cwd=cwd,
                stdout=out,
                stderr=err,
                env=os.environ | (env or {}),
            )
        self._read_bytes, self._messages = 0, []

    @property
    def said(self):
        return self.err.read_text()

    def wait_to_say(self, text):
        wait_for(lambda: self.popen.poll() is not None or text in self.said, text)
        assert text in self.said, self.said

    def finish(self, timeout_s=PATIENCE_S):
        status = self.popen.wait(timeout_s)
        assert "Traceback" not in self.said, self.said
        return status

    def stop(self):
        self.popen.terminate()
        return self.finish()

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def memory_mb(self):
        return (
            int(Path(f"/proc/{self.popen.pid}/statm").read_text().split()[1])
            * os.sysconf("SC_PAGESIZE")
            / 1e6
        )

    def logged(self, level):
        """The payloads so far on topics that go on with `level` after the node's name."""
        with self.out.open("rb") as file:
            file.seek(self._read_bytes)
            fresh = file.read().rpartition(b"\n")[0]
        self._read_bytes += len(fresh) + bool(fresh)
        self._messages += map(json.loads, fresh.splitlines())
        return [message["payload"] for message in self._messages if message["topic"].split("/")[2] == level]

    def wait_to_log(self, level, at_least=1, /, **fields):
        def is_done():
            return self.popen.poll() is not None or len(select(self.logged(level), **fields)) >= at_least

        wait_for(is_done, f"{at_least} of {level} {fields}")
        found = select(self.logged(level), **fields)
        assert len(found) >= at_least, self.said
        return found


class Subscriber:
    """Its session outlives a broker's restart, as a control room's would."""

    def __init__(self, port, topic, login=None, ca_file=None):
        self.messages = []
        subscribed = threading.Event()
        self.client = client = Client(CallbackAPIVersion.VERSION2, f"watcher-{id(self)}", protocol=MQTTv5)
        client.on_connect = lambda *_: client.subscribe(topic, qos=1)
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _client, _data, message: self.messages.append(message)
        client.reconnect_delay_set(1, 1)
        if login:
            client.username_pw_set(*login)
        if ca_file:
            client.tls_set(str(ca_file))
        session = Properties(PacketTypes.CONNECT)
        session.SessionExpiryInterval = 3600
        client.connect("127.0.0.1", port, clean_start=False, properties=session)
        client.loop_start()
        assert subscribed.wait(PATIENCE_S)

    def received(self, level):
        return [json.loads(item.payload) for item in list(self.messages) if item.topic.split("/")[2] == level]

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


class Mosquitto:
    """A broker on a free loopback port."""

    def __init__(self, rig, settings):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._rig, self._config = rig, rig.folder / f"mosquitto-{self.port}.conf"
        lines = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1", *settings]
        self._config.write_text("\n".join(lines) + "\n")

    def start(self):
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "these tests need Debian's mosquitto package"
        self.process = self._rig.start([program, "-c", self._config])
        self.process.wait_to_say(" running")
        return self

    def subscribe(self, topic="aezone/#", **options):
        subscriber = Subscriber(self.port, topic, **options)
        self._rig.callback(subscriber.close)
        return subscriber


class Rig(ExitStack):
    """A folder with a bundle, a port and a state; whatever it started is stopped on leaving."""

    def __init__(self, folder, bundle=None):
        super().__init__()
        self.folder, self.port, self.state = folder, folder / "port", folder / "state"
        self.bundle, self.config = bundle or folder / "model.aez", folder / "node.toml"
        self._numbers = count()
        self.config.write_text("")
        if bundle is None:
            make_bundle(self.bundle)

    def start(self, command, env=None, **options):
        process = Process(command, self.folder / f"process-{next(self._numbers)}", env, **options)
        self.callback(process.kill)
        return process

    def hit_file(self, hits):
        path = self.folder / f"hits-{next(self._numbers)}.npz"
        save_hits(path, hits)
        return path

    def emulate(self, hits, *options, rate=0):
        paths = [self.hit_file(part) for part in (hits if isinstance(hits, list) else [hits])]
        command = [sys.executable, "-m", "firmware_bridge.cli", *paths, "--link", self.port, "--rate", rate]
        emulator = self.start([*command, *options])
        emulator.wait_to_say("ready on")
        return emulator

    def command(self, name, *options, env=None, module="edge.cli", **more):
        """An edge-node command on this rig's node."""
        common = ["--config", self.config, "--name", "n", "--state", self.state]
        if name in ("run", "doctor"):
            common += ["--bundle", self.bundle, "--port", self.port]
        return self.start([sys.executable, "-m", module, name, *common, *options], env, **more)

    def node(self, *options, env=None):
        return self.command("run", *options, env=env)

    def replay(self, hits, *node_options, emulator=(), rate=0):
        """Run the node over all the hits, and return it once it has ended well."""
        total = sum(map(len, hits)) if isinstance(hits, list) else len(hits)
        source = self.emulate(hits, *emulator, rate=rate)
        node = self.node("--max-hits", total, *node_options)
        assert node.finish() == 0, node.said
        source.stop()
        return node

    def broker(self, *settings):
        return Mosquitto(self, settings or ["allow_anonymous true"])

    def query(self, query):
        with closing(store.connect(self.state / store.FILE_NAME)) as database:
            database.row_factory = sqlite3.Row
            return database.execute(query).fetchall()

    def rows(self, table):
        return self.query(f"SELECT count(*) FROM {table}")[0][0]
