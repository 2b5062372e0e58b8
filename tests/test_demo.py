import re
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from edge.bundle import load_bundle
from edge.locator import Locator
from edge.plate import Plate, Sensor
from edge.site import Site, Zones
from edge.views.text_map import draw_map
from export import cli, demo
from export.command import run_export
from export.demo_story import DATA
from export.replay import replay
from firmware_bridge.errors import UserError
from firmware_bridge.hit_file import load_hits


def test_the_demo_alerts_on_the_crack_alone_and_reports_the_true_accuracy(tmp_path):
    done = subprocess.run([sys.executable, "-m", "export.demo"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (0, "", [])
    hits = load_hits(DATA / "hits.npz")
    ((crack_zone, _),) = Counter(hits.zone.tolist()).most_common(1)
    assert set(re.findall(r"ALERT \(\w+\) ([^:]+):", done.stdout)) == {f"zone {crack_zone}"}
    assert f"[{crack_zone}!]" in done.stdout
    run_export(DATA / "model", tmp_path / "model.aez")
    located = Locator(load_bundle(tmp_path / "model.aez")).locate(hits)
    right = sum(hit["best_zone"] == zone for hit, zone in zip(located, hits.zone, strict=True))
    assert re.search(rf"best zone right +{right} of {len(hits)} ", done.stdout)
    assert right > 0.85 * len(hits)


def test_a_replay_that_fails_passes_on_the_cause(tmp_path):
    with pytest.raises(UserError, match="no such bundle"):
        list(replay(tmp_path / "gone.aez", DATA / "hits.npz", 1))
    with pytest.raises(UserError, match="no such hit file"):
        list(replay(tmp_path / "gone.aez", tmp_path / "gone.npz", 1))


def test_a_board_with_the_node_alone_says_where_to_run_the_demo(monkeypatch, capsys):
    monkeypatch.setattr(cli, "find_spec", lambda name: name != "onnx")
    assert demo.main([]) == 1
    assert "only the node is installed" in capsys.readouterr().err


def test_the_map_has_its_origin_at_the_lower_left():
    site = Site(Plate((300, 100), 2, "steel"), (Sensor((280, 70)),), Zones(grid=(2, 2)))
    lines = draw_map(site, np.array([[40, 5]] + [[200, 15]] * 5), {"4"})
    assert {len(line) for line in lines} == {61}
    assert (lines[1][:4], lines[1][31:35], lines[2][57]) == ("|[3]", "[4!]", "S")
    assert (lines[-2].index("."), lines[-3].index("#")) == (9, 41)
