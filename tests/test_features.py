from dataclasses import replace

import numpy as np
import pytest
from vallenae import features as reference

from edge.features import measure
from firmware_bridge.hits import Acquisition, Hits, volts_from_db
from tests.models import make_hits


def expect_reference(hits, threshold_db, records, channels=()):
    found = measure(hits, threshold_db, channels)
    rate_hz, threshold = hits.acquisition.sample_rate_hz, volts_from_db(threshold_db)
    for row, record in enumerate(records):
        volts = record.astype(float) * hits.acquisition.volts_per_count
        assert found.amplitude_db[row] == pytest.approx(
            reference.amplitude_to_db(reference.peak_amplitude(volts))
        )
        assert found.rise_time_s[row] == pytest.approx(reference.rise_time(volts, threshold, rate_hz))
        assert found.duration_s[row] == pytest.approx(reference.duration(volts, threshold, rate_hz))
        assert found.counts[row] == reference.counts(volts, threshold)
        assert found.energy_eu[row] == pytest.approx(reference.energy(volts, rate_hz))


@pytest.mark.parametrize("seed", range(12))
def test_random_records_give_what_vallenae_gives(seed):
    rng = np.random.default_rng(seed)
    counts = rng.normal(0, 10 ** rng.uniform(0.5, 4.5), (8, 1, rng.integers(2, 3000))).clip(-32768, 32767)
    waveforms = counts.astype(np.int16 if seed % 2 else np.float32)
    hits = Hits(waveforms, Acquisition(rng.uniform(1e5, 1e7), rng.uniform(1e-7, 1e-5)))
    expect_reference(hits, rng.uniform(20, 100), waveforms[:, 0])


@pytest.mark.parametrize("threshold_db", [0, 40, 69, 71, 140])
def test_ringing_hits_give_what_vallenae_gives_above_and_below_the_threshold(threshold_db):
    hits = make_hits(6)
    expect_reference(hits, threshold_db, hits.waveforms[:, 0])


def test_a_long_record_at_full_scale_does_not_overflow():
    waveforms = np.tile(np.array([32767, -32768], np.int16), 100_000)[None, None]
    expect_reference(Hits(waveforms, Acquisition(2e6, 1e-6)), 40, waveforms[:, 0])


def test_a_record_that_starts_above_the_threshold_gains_no_count():
    hits = Hits(np.array([[[500, 500, 0, 100, 0, 99]]], np.int16), Acquisition(1e6, 1e-6))
    assert measure(hits, 40).counts.tolist() == [1]


def test_the_loudest_channel_in_use_is_measured():
    hits = make_hits(2, channels=3)
    hits = replace(hits, waveforms=hits.waveforms * np.array([[9, 2, 1], [9, 1, 2]], np.int16)[..., None])
    expect_reference(hits, 40, [hits.waveforms[0, 1], hits.waveforms[1, 2]], channels=(2, 3))
    expect_reference(hits, 40, hits.waveforms[:, 0], channels=(7,))


def test_a_record_of_zeros_reads_zero_throughout():
    found = measure(Hits(np.zeros((1, 1, 64), np.int16), Acquisition(1e6, 1e-6)), 40)
    assert [column.tolist() for column in vars(found).values()] == [[0]] * 5


@pytest.mark.parametrize("samples", [1000, 3001, 20_001])
def test_a_hits_energy_is_the_same_to_the_last_digit_in_any_batch(samples):
    volts = np.random.default_rng(0).normal(0, 0.01, (20, 1, samples)).astype(np.float32)
    hits = Hits(volts, Acquisition(2e6, 1.0))
    singly = [measure(hits[row : row + 1], 40).energy_eu[0] for row in range(len(hits))]
    assert measure(hits, 40).energy_eu.tolist() == singly
