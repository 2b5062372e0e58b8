"""The commands of docs/tutorial.md, with an emulator for the front end and the hand that holds the pencil."""

import os
import re
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np

from edge.recording.plan import calibration_plan, check_plan
from edge.site import load_site
from tests.plates import lead_breaks
from tests.rig import wait_for
from zone_training.waves.specimen import Specimen

TUTORIAL = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", TUTORIAL, re.DOTALL)


def test_the_tutorial_leads_from_a_drawing_to_an_alert(rig):
    site_text, node_text, rule_text = blocks("toml")
    commands = iter("".join(blocks("sh")).splitlines())
    (rig.folder / "site.toml").write_text(site_text)
    rig.config.write_text(node_text.replace("/dev/ttyACM0", str(rig.port)))
    rig.bundle.unlink()
    site = load_site(rig.folder / "site.toml")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    def start(command):
        env = {"PATH": path, "AEZONE_CACHE": str(rig.folder / "cache")}
        return rig.start(["sh", "-c", f"exec {command}"], env, cwd=rig.folder)

    def run_next(more=""):
        process = start(next(commands) + more)
        assert process.finish(900) == 0, process.said + process.out.read_text()
        return process.out.read_text()

    def pencil(xy_mm, seed):
        return rig.emulate(lead_breaks(Specimen.as_drawn(site), xy_mm, seed), "--clock-speed", 100, rate=50)

    run_next()
    hand = pencil([target.xy_mm for target in calibration_plan(site)], 1)
    assert "36 of 36" in run_next()
    hand.stop()
    run_next(" --effort 0.04")
    run_next()
    hand = pencil([target.xy_mm for target in check_plan(tuple("1234"), site, None)], 2)
    assert "No drift found" in run_next()
    hand.stop()
    rig.config.write_text(rig.config.read_text() + rule_text)
    pencil(np.random.default_rng(0).uniform((95, 75), (130, 105), (12, 2)), 3)
    node = start(next(commands).replace("8080", "0"))
    node.wait_to_say("live page on")
    url, opener = re.search(r"http://\S+", node.said)[0], build_opener(ProxyHandler({}))
    wait_for(lambda: b"Warning: zone 4" in opener.open(url).read())
    assert run_next().startswith("bench: Warning: zone 4")
    assert '"zone":"4","level":"warning"' in run_next()
    assert "1 warning," in run_next() and (rig.folder / "report.html").exists()
    assert next(commands, None) is None and node.stop() == 0
