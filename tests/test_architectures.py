"""The published networks and the published recipe, from `edge-train fit` to a located hit."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from edge.conversion import Window
from export.model_folder import load_model
from tests.plates import SMALL_SITE
from tests.sources import Bench, at_points, column, unplaced
from zone_training import trainer
from zone_training.networks import published
from zone_training.networks.design import Design
from zone_training.networks.layers import CausalConvolution, Spectrogram
from zone_training.options import WIDTHS

WINDOW = Window(1e6, 384, (1,), 48, 160e3)


@pytest.fixture
def bench(tmp_path, capsys):
    torch.set_num_threads(1)
    return Bench(tmp_path, capsys)


@pytest.mark.parametrize("arch", WIDTHS)
def test_each_network_learns_the_points_and_keeps_them_in_both_int8_formats(bench, arch):
    status, summary, _ = bench.fit(
        [at_points(6)], "--arch", arch, "--effort", 0.06 if arch == "fcnn" else 0.03
    )
    assert status == 0 and f"Trained the {arch} network" in summary
    fresh = at_points(8, seed=1)
    for locator in bench.locators("onnx", "tflite"):
        assert np.mean(column(locator.locate(fresh), "best_zone") == fresh.zone) >= 0.7


@pytest.mark.parametrize("arch", WIDTHS)
@pytest.mark.parametrize("window", [Window(1e6, 64, (1,), 8, 4e5), Window(1e6, 3200, (1, 2, 5), 400, 1e5)])
def test_each_network_takes_the_shortest_and_longest_windows_and_grows_with_its_width(arch, window):
    inputs, sizes = np.ones((3, len(window.channels), window.samples), np.float32), []
    for width in (4, 8):
        network = Design(arch, width).build(window, 5, np.random.default_rng(0)).eval()
        assert trainer.scores(network, inputs).shape == (3, 5)
        sizes.append(sum(weights.numel() for weights in network.parameters()))
    assert sizes[1] > 1.5 * sizes[0]


def test_a_causal_convolution_does_not_hear_the_future():
    layer, before = CausalConvolution(2, 3, 3, 4), torch.randn(1, 2, 40)
    after = torch.cat([before[..., :25], torch.randn(1, 2, 15)], dim=2)
    changed = (layer(before) - layer(after)).abs().amax((0, 1)) > 1e-6
    assert changed.tolist() == [False] * 25 + [True] * 15


def test_the_spectrogram_puts_each_channels_tone_in_its_own_bin():
    tones = torch.sin(2 * torch.pi * torch.tensor([[3.0], [11.0]]) * torch.arange(256) / 64)
    assert Spectrogram(2, 64, 16, 16)(tones[None]).mean(3).argmax(2).tolist() == [[2, 10]]


def random_examples(count=40):
    rng = np.random.default_rng(0)
    return rng.standard_normal((count, 1, 384), np.float32), np.eye(4, dtype=np.float32)[np.arange(count) % 4]


@pytest.mark.parametrize("unfreeze", [False, True])
def test_transfer_changes_the_pretrained_layers_only_once_they_are_unfrozen(unfreeze):
    rng, hits = np.random.default_rng(0), at_points(5)
    design = Design("resnet", 4)
    pretrained = design.in_parts(WINDOW, 7, rng)
    before = {name: value.clone() for name, value in pretrained.trunk.state_dict().items()}
    examples = design.inputs(hits.waveforms.astype(np.float32), WINDOW), random_examples(20)[1]
    trunk = published.transferred(pretrained, examples, unfreeze, 0.1, rng).network.trunk.trunk
    assert all(torch.equal(value, before[name]) for name, value in trunk.state_dict().items()) != unfreeze
    assert all(torch.equal(value, before[name]) for name, value in pretrained.trunk.state_dict().items())


def test_training_stops_twenty_epochs_after_its_best_and_restores_those_weights():
    # Labels that are pure chance: the training loss falls to nothing while the validation loss rises.
    rng, (inputs, targets) = np.random.default_rng(0), random_examples()
    trained = published.transferred(Design("mlp").in_parts(WINDOW, 4, rng), (inputs, targets), False, 1, rng)
    best = trained.losses[: -published.PATIENCE, 1].min(initial=np.log(4) + 0.1)
    assert published.PATIENCE <= len(trained.losses) < 60
    assert trained.losses[-published.PATIENCE :, 1].min() > best - 0.15
    kept = torch.nn.functional.cross_entropy(
        trained.network(torch.from_numpy(inputs)), torch.from_numpy(targets)
    )
    assert kept > trained.losses[-1, 0] + 0.05


@pytest.mark.parametrize(
    "options", [["--transfer", "published", "--unfreeze", "--effort", 0.2], ["--effort", 0.02]]
)
def test_either_recipe_pretrains_on_the_users_own_simulations(bench, options):
    own = bench.saved("own", at_points(8, seed=2))
    assert bench.fit([at_points(5)], "--pretrain", own, "--arch", "cnn", "--width", 8, *options)[0] == 0
    fresh = at_points(5, seed=1)
    assert np.mean(column(bench.locators("onnx")[0].locate(fresh), "best_zone") == fresh.zone) >= 0.9


def test_the_published_recipe_pretrains_on_a_drawing_and_gives_strangers_no_zone(bench, monkeypatch):
    monkeypatch.setenv("AEZONE_CACHE", str(bench.folder / "cache"))
    (site := bench.folder / "site.toml").write_text(SMALL_SITE)
    assert bench.fit([at_points(8)], "--site", site, "--transfer", "published", "--effort", 0.3)[0] == 0
    locator, fresh = bench.locators("onnx")[0], at_points(5, seed=1)
    assert np.mean(column(locator.locate(fresh), "zone") == fresh.zone) >= 0.8
    assert np.mean([hit["zone"] is None for hit in locator.locate(unplaced(["spikes", "hiss"], 10))]) >= 0.8
    assert locator.card.site.plate.size_mm == (150, 120)


def test_a_published_network_learns_a_sites_map_and_gives_positions(bench):
    (site := bench.folder / "site.toml").write_text(SMALL_SITE)
    hits = at_points(8, seed=2)
    own = bench.saved(
        "own", replace(hits, xy_mm=hits.xy_mm + np.random.default_rng(0).uniform(-5, 5, (32, 2)))
    )
    options = "--site", site, "--pretrain", own, "--arch", "scnn", "--effort", 0.03
    assert bench.run("fit", *options, "-o", bench.folder / "model")[0] == 0
    assert load_model(bench.folder / "model").card.preprocessing.normalization == "peak"
    fresh = at_points(5, seed=1)
    located = bench.locators("tflite")[0].locate(fresh)
    assert np.mean(column(located, "best_zone") == fresh.zone) >= 0.7
    assert np.median(np.abs(column(located, "x_mm") - fresh.xy_mm[:, 0])) < 25


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--width", 8], "--width goes with --arch cnn"),
        (["--arch", "cnn", "--width", 0], "--width must be 2 to"),
        (["--unfreeze"], "--unfreeze goes with --transfer published"),
        (["--transfer", "published"], "--site or --pretrain to transfer from"),
    ],
)
def test_options_that_do_not_go_together_are_refused_by_name(bench, options, message):
    status, _, complaint = bench.fit([at_points(2)], *options)
    assert status == 1 and message in complaint
