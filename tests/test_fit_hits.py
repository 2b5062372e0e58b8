"""`edge-train fit --hits`, from hit files to a located hit."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from edge.bundle import load_bundle
from edge.locator import Locator
from export.cli import main as export
from firmware_bridge.hit_file import save_hits
from tests.plates import lead_breaks, small_site
from zone_training import commands
from zone_training.cli import main as train
from zone_training.estimate import share_text
from zone_training.waves.specimen import Specimen

POINTS = np.array([[40.0, 25], [110, 35], [45, 95], [115, 85]])
PLATE = Specimen.as_drawn(small_site())
TWO_SENSORS = Specimen.as_drawn(small_site("[[sensors]]\nposition_mm = [130, 15]\n"))
HITS = lead_breaks(PLATE, np.tile(POINTS, (3, 1)))


@pytest.fixture
def fit(tmp_path, capsys):
    def fit(hits, *options, name="model"):
        save_hits(tmp_path / "hits.npz", hits)
        status = train(["fit", "--hits", str(tmp_path / "hits.npz"), "-o", str(tmp_path / name), *options])
        return status, *capsys.readouterr()

    return fit


def locator_for(folder):
    assert export(["--int8", str(folder), "-o", str(folder / "model.aez")]) == 0
    return Locator(load_bundle(folder / "model.aez"))


def zones(located, field="zone"):
    return np.array([hit[field] for hit in located])


def test_repeats_are_recognized_in_int8_and_other_places_get_no_zone(fit, tmp_path):
    status, summary, progress = fit(HITS)
    assert status == 0
    assert "12 of 12" in summary and "repeat 4 points, so this shows only" in summary
    assert "100%" in progress and "too low" not in summary
    locator = locator_for(tmp_path / "model")
    fresh = lead_breaks(PLATE, np.tile(POINTS, (5, 1)), seed=1)
    assert np.array_equal(zones(locator.locate(fresh)), fresh.zone)
    far = lead_breaks(PLATE, [[75, 110], [140, 112], [10, 105], [78, 8], [140, 8], [75, 60]], seed=2)
    assert sum(hit["zone"] is None for hit in locator.locate(far)) >= 5


def test_the_bundle_remembers_the_chosen_channel(fit, tmp_path):
    hits = lead_breaks(TWO_SENSORS, np.tile(POINTS, (3, 1)))
    assert fit(hits, "--channel", "2", "--effort", "0.2")[0] == 0
    fresh = lead_breaks(TWO_SENSORS, POINTS, seed=1)
    fresh.waveforms[:, 0] = fresh.waveforms[::-1, 0].copy()
    assert np.array_equal(zones(locator_for(tmp_path / "model").locate(fresh)), fresh.zone)


def test_a_seed_gives_the_same_model_again(fit, tmp_path):
    for name, seed in (("first", "3"), ("again", "3"), ("other", "4")):
        fit(HITS, "--seed", seed, "--effort", "0.2", name=name)
    first, again, other = (
        (tmp_path / name / "model.onnx").read_bytes() for name in ("first", "again", "other")
    )
    assert first == again != other


def test_groups_are_kept_apart_so_that_a_leak_cannot_flatter_the_estimate(fit):
    # The second series has its labels moved on by one zone: only a leak would let it be "recognized".
    hits = lead_breaks(PLATE, np.tile(POINTS, (4, 1)))
    labels = np.concatenate([hits.zone[:8], np.roll(hits.zone[8:], 1)])
    hits = replace(hits, zone=labels, xy_mm=None, group=np.repeat(["may", "june"], 8))
    summary = fit(hits, "--arch", "matched", "--effort", "0.1")[1]
    assert "with groups held out: 0 of 16" in summary
    assert "If they repeat a few points" in summary and "too low to rely on" in summary


def test_hits_that_cover_their_zones_are_judged_on_new_positions(fit, tmp_path):
    rng = np.random.default_rng(0)
    status, summary, _ = fit(
        lead_breaks(PLATE, rng.random((240, 2)) * (150, 120)), "--arch", "strided", "--effort", "0.25"
    )
    assert status == 0
    assert "with positions held out" in summary and "shows only" not in summary
    fresh = lead_breaks(PLATE, rng.random((100, 2)) * (150, 120), seed=1)
    assert np.mean(zones(locator_for(tmp_path / "model").locate(fresh), "best_zone") == fresh.zone) > 0.7


def test_an_interval_holds_its_share_however_many_hits_there_are():
    assert share_text(29875, 30000) == "29875 of 30000 (99.6%; 95% interval 99% to 100%)"
    assert share_text(0, 7) == "0 of 7 (0.0%; 95% interval 0% to 36%)"


@pytest.mark.parametrize(
    "arguments", ["check gone.toml", "fit --hits gone", "study --hits gone -o out", "classify a --hits gone"]
)
def test_a_missing_file_is_named_before_pytorch_is_imported(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(commands, "_start_torch", pytest.fail)
    assert train(arguments.split()) == 1 and "gone" in capsys.readouterr().err


def test_reading_the_files_needs_no_pytorch():
    code = "import sys, zone_training.commands; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def with_nan(hits):
    waveforms = hits.waveforms.astype(float)
    waveforms[4, 0, 9] = np.nan
    return replace(hits, waveforms=waveforms)


@pytest.mark.parametrize(
    ("hits", "options", "message"),
    [
        (with_nan(HITS), [], "NaN or infinite samples in 1 of 12 hits, first in hit 5"),
        (replace(HITS, zone=None), [], "no hit has a zone label"),
        (replace(HITS, zone=np.full(12, "")), [], "no hit has a zone label"),
        (HITS[:7], [], "zone '4' has only one hit"),
        (HITS[::4], [], "every hit is in zone '1'"),
        (replace(HITS, zone=np.repeat(["web", "Web"], 6)), [], "differ only in letter case"),
        (
            replace(HITS, waveforms=HITS.waveforms * (np.arange(12) != 2)[:, None, None]),
            [],
            "is flat in hit 3",
        ),
        (HITS, ["--channel", "0"], "they count from 1"),
        (HITS, ["--noise-kind", "rain"], "no hit is of that kind"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_model(fit, tmp_path, hits, options, message):
    status, output, complaint = fit(hits, *options)
    assert (status, output) == (1, "")
    assert message in complaint and len(complaint.splitlines()) == 1
    assert not (tmp_path / "model").exists()
