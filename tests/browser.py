"""Headless Chromium, driven over a pair of pipes by its DevTools protocol."""

import base64
import json
import os
import shutil
import signal
import subprocess
from itertools import count


class Browser:
    def __init__(self, folder):
        program = shutil.which("chromium")
        assert program, "these tests need Debian's chromium package"
        options = (
            "--headless --no-sandbox --disable-gpu --disable-dev-shm-usage --disable-background-networking"
        )
        options += " --disable-component-update --no-first-run --no-proxy-server --remote-debugging-pipe"
        command = [program, *options.split(), "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        self._process = subprocess.Popen(
            [
                "sh",
                "-c",
                'exec "$@" 3<&0 4>&1 </dev/null >/dev/null',
                "sh",
                *command,
                f"--user-data-dir={folder}",
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._numbers, self._unread, self._session = count(1), b"", {}
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")

    def call(self, method, **parameters):
        request = {"id": next(self._numbers), "method": method, "params": parameters} | self._session
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != request["id"]:
            self.events.append(message)
        assert "result" in message, message
        return message["result"]

    def open(self, url, width=390, height=800):
        self.events.clear()
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Page.navigate", url=url)
        while not self.told("Page.loadEventFired"):
            self.events.append(self._receive())

    def told(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def value(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def count(self, selector):
        return self.value(f"document.querySelectorAll({json.dumps(selector)}).length")

    @property
    def text(self):
        return self.value("document.body.innerText")

    @property
    def requested(self):
        return {told["request"]["url"] for told in self.told("Network.requestWillBeSent")} - {"data:,"}

    @property
    def fits_its_width(self):
        return self.value("document.documentElement.scrollWidth <= innerWidth")

    def screenshot(self, path):
        size = self.value("({width: innerWidth, height: document.body.offsetHeight})")
        clip = {"x": 0, "y": 0, "scale": 1} | size
        picture = self.call("Page.captureScreenshot", captureBeyondViewport=True, clip=clip)
        path.write_bytes(base64.b64decode(picture["data"]))

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def _receive(self):
        while b"\0" not in self._unread:
            chunk = self._process.stdout.read1()
            assert chunk, "Chromium has ended"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
