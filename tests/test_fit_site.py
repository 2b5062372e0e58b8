"""`edge-train fit --site` and `edge-train check`, on a small plate that differs from its drawing."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from edge import geometry
from edge.bundle import load_bundle
from edge.locator import Locator
from export.cli import main as export
from firmware_bridge.hit_file import save_hits
from firmware_bridge.hits import Hits
from tests.plates import SMALL_SITE, lead_breaks, small_site
from zone_training.calibration.attachments import Inversion
from zone_training.calibration.comparison import Comparison
from zone_training.calibration.dimensions import Labels, fit_dimensions
from zone_training.cli import main as train
from zone_training.layout import LayoutStudy
from zone_training.waves import library
from zone_training.waves.job import Job
from zone_training.waves.mesh import Probes
from zone_training.waves.specimen import Specimen

DRAWN = Specimen.as_drawn(small_site())
AS_BUILT = replace(DRAWN, thickness_mm=2.25, sensors_mm=((25.5, 33.0),))
GRID = geometry.grid_points((150, 120), 6, 6)
ANYWHERE = np.random.default_rng(5).random((150, 2)) * (150, 120)
QUICK = ("--effort", "0.04")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def run(tmp_path, cache, monkeypatch, capsys):
    monkeypatch.setenv("AEZONE_CACHE", str(cache))
    monkeypatch.chdir(tmp_path)

    def run(*arguments, site=SMALL_SITE, **files):
        (tmp_path / "site.toml").write_text(site)
        for name, hits in files.items():
            save_hits(f"{name}.npz", hits)
            arguments += (f"--{name}", f"{name}.npz")
        return train(list(arguments)), *capsys.readouterr()

    return run


def locate(hits):
    assert export(["--int8"]) == 0
    located = Locator(load_bundle("model.aez")).locate(hits)
    return {name: np.array([hit[name] for hit in located]) for name in located[0]}


def test_a_fit_finds_the_plate_as_built_and_locates_between_the_calibration_points(run, tmp_path):
    status, summary, _ = run("fit", "--site", "site.toml", *QUICK, hits=lead_breaks(AS_BUILT, GRID))
    assert status == 0
    thickness_mm = float(summary.partition("behaves as ")[2].split()[0])
    assert thickness_mm == pytest.approx(2.25, abs=0.06) and "the drawing says 2." in summary
    assert "7 positions that it did not train on" in summary
    assert (tmp_path / "model" / "fit.png").read_bytes().startswith(b"\x89PNG")
    fresh = lead_breaks(AS_BUILT, ANYWHERE, seed=1)
    found = locate(fresh)
    assert np.mean(found["best_zone"] == fresh.zone) > 0.85
    assert np.median(np.hypot(found["x_mm"] - ANYWHERE[:, 0], found["y_mm"] - ANYWHERE[:, 1])) < 8
    sure = found["confidence"] >= 0.8
    assert np.array_equal(sure, [zone is not None for zone in found["zone"]])
    assert np.mean(found["zone"][sure] == fresh.zone[sure]) > 0.93
    hiss = np.random.default_rng(0).normal(0, 300, (40, 1, 384))
    assert not any(locate(Hits(hiss, fresh.acquisition))["zone"])


def test_a_drawing_alone_gives_a_model_and_is_pre_trained_only_once(run):
    assert run("fit", "--site", "site.toml", *QUICK)[0] == 0
    _, summary, progress = run("fit", "--site", "site.toml", *QUICK)
    assert "Pre-training" not in progress and "Simulating" not in progress
    assert "accuracy on the real plate is unknown" in summary and "crack (simulated only)" in summary
    fresh = lead_breaks(DRAWN, ANYWHERE)
    assert np.mean(locate(fresh)["best_zone"] == fresh.zone) > 0.75


def test_own_simulations_can_stand_in_for_the_solver_with_two_sensors_and_zone_labels(run):
    second = "[[sensors]]\nposition_mm = [131, 104]\n"
    plate = Specimen.as_drawn(small_site(second))
    own = lead_breaks(plate, np.random.default_rng(0).random((500, 2)) * (150, 120))
    labelled = replace(lead_breaks(plate, GRID), xy_mm=None)
    status, _, progress = run(
        "fit",
        "--site",
        "site.toml",
        "--effort",
        "0.15",
        site=SMALL_SITE + second,
        pretrain=own,
        hits=labelled,
    )
    assert status == 0 and "Simulating" not in progress
    fresh = lead_breaks(plate, ANYWHERE, seed=1)
    assert np.mean(locate(fresh)["best_zone"] == fresh.zone) > 0.8


def comparison_for(waveforms):
    torch.set_num_threads(1)
    return Comparison(waveforms.astype(float), 1.0, (0.025, 0.16), DRAWN.farthest_arrival_us())


def test_zone_labels_alone_are_enough_to_fit_the_plate():
    hits = lead_breaks(AS_BUILT, GRID)
    labels = Labels(np.full_like(GRID, np.nan), DRAWN.site.zone_index(GRID))
    fitted, xy_mm = fit_dimensions(DRAWN, comparison_for(hits.waveforms), labels, lambda: None)
    assert fitted.thickness_mm == pytest.approx(2.25, abs=0.1)
    assert np.median(np.linalg.norm(xy_mm - GRID, axis=1)) < 3


def test_the_inversion_finds_a_mass_that_the_drawing_omits(cache, monkeypatch):
    monkeypatch.setenv("AEZONE_CACHE", str(cache))
    loaded = Specimen.as_drawn(
        small_site("[[masses]]\nposition_mm = [100, 80]\ndiameter_mm = 14\nmass_g = 1.5\n")
    )
    job = Job(loaded, Probes.normal_forces(GRID), 1 / 2.6 / 2, 470)  # sampled every 2 µs
    traces = library.solve([job], "Solving")[0].responses.astype(float).sum(axis=0)
    traces = np.fft.irfft(np.fft.rfft(traces), 2 * traces.shape[-1])[..., 48 : 48 + 384]
    inversion = Inversion(DRAWN, comparison_for(traces), GRID, len(GRID))
    before = inversion.descend(0.5, 1, lambda: None)
    assert inversion.descend(0.5, 12, lambda: None) > before + 0.02
    mass = inversion.specimen.attachments[0]
    peak_mm = (
        np.array(np.unravel_index(mass.argmax(), mass.shape))[::-1]
        / (np.array(mass.shape[::-1]) - 1)
        * (150, 120)
    )
    assert peak_mm == pytest.approx((100, 80), abs=10)


def test_hits_from_another_structure_stop_the_fit(run, tmp_path):
    other = Specimen.as_drawn(small_site(size_mm=[230, 170], thickness_mm=5))
    hits = replace(lead_breaks(other, GRID * 1.4), xy_mm=GRID, zone=None)
    status, _, complaint = run("fit", "--site", "site.toml", *QUICK, hits=hits)
    assert status == 1 and not (tmp_path / "model").exists()
    assert "cannot be made to match" in complaint and "--hits alone" in complaint


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"xy_mm": GRID / 1000}, r"hit 4 at (0.0875, 0.01) is not in its zone '2'"),
        ({"xy_mm": GRID + 200}, "is off the plate"),
        ({"zone": np.full(36, "A")}, "the site has no zone 'A'"),
        ({"waveforms": np.random.default_rng(0).normal(size=(36, 3, 384))}, "1 sensors, but 3 channels"),
    ],
)
def test_hits_that_contradict_the_site_are_refused(run, change, message):
    status, _, complaint = run("fit", "--site", "site.toml", hits=replace(lead_breaks(DRAWN, GRID), **change))
    assert status == 1 and message in complaint


def test_a_sensor_on_a_symmetry_axis_stops_the_fit_and_check_finds_a_better_place(run, tmp_path):
    on_axis = SMALL_SITE.replace("[22, 37]", "[75, 20]")
    status, _, complaint = run("fit", "--site", "site.toml", site=on_axis)
    assert status == 1 and "'1' from '2'" in complaint and "edge-train check" in complaint
    status, report, _ = run("check", "site.toml", site=on_axis)
    assert status == 1 and (tmp_path / "layout.png").exists()
    better = report.partition("Better: sensor 1 at ")[2].partition(" mm")[0]
    assert LayoutStudy(small_site()).judge(tuple(map(float, better.strip("[]").split(",")))).score > 0.95


def test_a_band_so_low_that_a_record_holds_few_cycles_is_checked_and_matched():
    low = replace(DRAWN.site.acquisition, band_hz=(10e3, 30e3))
    coupon = replace(small_site(size_mm=[50, 40], thickness_mm=5), acquisition=low)
    assert 0 < LayoutStudy(coupon).judge().score <= 1
    comparison = Comparison(lead_breaks(DRAWN, GRID).waveforms.astype(float), 1.0, (0.025, 0.16), 60)
    assert 0 < Inversion(DRAWN, comparison, GRID, len(GRID)).descend(0.1, 1, lambda: None) <= 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[150, 120]", "[40_000, 30_000]", "17,321 times as wide as it is thick, and a check's limit is"),
        (
            "[zones]\ngrid = [2, 2]",
            '[[zones.polygons]]\nname = "in metres"\npoints_mm = [[0, 0], [0.15, 0], [0, 0.12]]',
            "zones cover almost none of the free plate",
        ),
    ],
)
def test_a_site_that_cannot_be_checked_is_refused(run, old, new, message):
    status, report, complaint = run("check", "site.toml", site=SMALL_SITE.replace(old, new))
    assert (status, report) == (1, "") and message in complaint


def test_a_second_sensor_tells_apart_what_one_on_an_axis_cannot():
    site = small_site("[[sensors]]\nposition_mm = [75, 20]\n")
    assert LayoutStudy(site).judge().fault() is None
    assert "cannot tell" in LayoutStudy(replace(site, sensors=site.sensors[1:] * 2)).judge((75, 95)).fault()


def test_a_symmetry_axis_does_no_harm_to_zones_that_it_does_not_mirror():
    site = small_site()
    bands = replace(site, zones=replace(site.zones, grid=(1, 3)))
    assert LayoutStudy(bands).judge((75, 20)).fault() is None
