"""Records at another rate, length or pretrigger; and the normalizations that follow."""

import numpy as np
import pytest

from edge.conversion import MismatchError, Window, cut_window
from edge.preprocess import Preprocessing, network_input
from firmware_bridge.hits import Acquisition, Hits

WINDOW = Window(2e6, 512, (1,), 64, highest_hz=400e3)


def burst(time_s):
    return np.exp(-(((time_s - 80e-6) / 25e-6) ** 2)) * (np.sin(2e6 * time_s) + np.cos(0.7e6 * time_s))


def recorded(rate_hz, pretrigger, samples, delays_s=(0,)):
    time_s = (np.arange(samples) - pretrigger) / rate_hz + np.array(delays_s)[:, None]
    return Hits(
        1000 * burst(time_s)[None], Acquisition(rate_hz, 1e-3, pretrigger), np.array([delays_s], float)
    )


def test_any_sound_rate_and_pretrigger_gives_the_same_window():
    rng, expected = np.random.default_rng(0), burst((np.arange(512) - 64) / 2e6)
    for rate_hz in (1e6, 1.25e6, 2.5e6, 10e6, 40e6, *rng.uniform(1e6, 2e7, 12)):
        pretrigger = int(rate_hz * rng.uniform(33e-6, 300e-6))
        hits = recorded(rate_hz, pretrigger, pretrigger + int(rate_hz * rng.uniform(226e-6, 900e-6)))
        assert np.abs(cut_window(hits, WINDOW)[0, 0] - expected).max() < 0.02, rate_hz


def test_what_lies_above_the_new_rate_is_filtered_out_not_folded_down():
    hits = recorded(10e6, 320, 4000)
    hits.waveforms[:] = 1000 * np.sin(2 * np.pi * 1.8e6 * np.arange(4000) / 10e6)
    assert np.abs(cut_window(hits, WINDOW)[..., 16:]).max() < 0.01


def test_channels_that_trigger_apart_are_put_on_one_time_base():
    hits = recorded(2e6, 64, 512, delays_s=(20e-6, 0, 7e-6))
    first, third = cut_window(hits, Window(2e6, 512, (1, 3), 64))[0]
    assert np.abs(first - third).max() < 1e-3 < np.abs(first).max()


def test_a_record_without_a_pretrigger_is_taken_as_at_calibration():
    hits = recorded(2e6, 400, 1024)
    unstated = Hits(hits.waveforms, Acquisition(2e6, 1e-3))
    window = Window(2e6, 512, (1,), 64, assumed_pretrigger_s=200e-6)
    assert np.array_equal(cut_window(unstated, window), cut_window(hits, window))


@pytest.mark.parametrize(
    ("hits", "window", "cause"),
    [
        (recorded(0.8e6, 64, 512), WINDOW, "800,000 Hz, too low.*1,000,000 Hz or more"),
        (recorded(2e6, 10, 1024), WINDOW, "pretrigger is 10 samples, and the model needs 64"),
        (recorded(4e6, 128, 700), WINDOW, "700 samples, and the model needs 1024"),
        (recorded(2e6, 64, 512), Window(2e6, 512, (1, 2), 64), "uses channel 2, but the hits have 1"),
    ],
)
def test_records_that_lack_what_the_model_needs_are_refused_with_the_cause(hits, window, cause):
    with pytest.raises(MismatchError, match=cause):
        cut_window(hits, window)


@pytest.mark.parametrize("normalization", ["envelopes", "phases"])
def test_our_normalizations_ignore_gain_offset_and_company(normalization):
    settings = Preprocessing(Window(2e6, 512, (1, 2), 64, 400e3), normalization)
    volts = np.random.default_rng(0).normal(size=(5, 2, 512)).astype(np.float32)
    inputs = network_input(volts, settings)
    assert np.allclose(network_input(volts * 1e-4 + 1e-4, settings), inputs, atol=2e-3)
    assert np.array_equal(network_input(volts[3:4], settings)[0], inputs[3])
    assert np.isfinite(network_input(np.zeros_like(volts), settings)).all()
