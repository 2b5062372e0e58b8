"""From scores to a zone, a position and a kind."""

from dataclasses import replace

import numpy as np
import pytest

from edge.conversion import Window
from edge.decision import Decider
from edge.model_card import Kind, ModelCard
from edge.preprocess import Preprocessing
from firmware_bridge.hits import Acquisition
from tests.plates import small_site
from zone_training.cells import Cells
from zone_training.estimate import fit_temperature

SITE = small_site()
CELLS = Cells(SITE)


def decide(probabilities, kind_logits=None, kinds=()):
    readout = replace(CELLS.readout(), min_confidence=0.8, kinds=kinds)
    card = ModelCard(tuple("1234"), Acquisition(1e6, 1), Preprocessing(Window(1e6, 64)), readout)
    scores = np.log(probabilities + 1e-12)
    return Decider(card).decide(scores if kind_logits is None else np.hstack([scores, kind_logits]))


def test_a_perfect_map_gives_back_the_position_and_the_zone_right_up_to_its_border():
    xy_mm = np.vstack([np.random.default_rng(0).random((500, 2)) * (150, 120), [[74.9, 60.1], [0, 0]]])
    found = decide(CELLS.targets(xy_mm))
    assert np.array_equal(found.best_zone, SITE.zone_index(xy_mm))
    assert found.confidence == pytest.approx(1)
    assert np.abs(found.xy_mm - xy_mm).max() < 0.02


def test_two_rival_places_give_no_zone_and_the_likelier_position():
    here, there = CELLS.targets(np.array([[20.0, 30], [130, 30]]))
    found = decide((0.6 * here + 0.4 * there)[None])
    assert (found.best_zone[0], found.located[0]) == (0, False)
    assert found.confidence[0] == pytest.approx(0.6)
    assert found.xy_mm[0] == pytest.approx((20, 30), abs=0.1)


def test_an_unknown_hit_gets_no_zone_but_still_a_best_one():
    known, unknown = CELLS.targets(np.array([[130.0, 100], [np.nan, np.nan]]))
    found = decide((0.01 * known + 0.99 * unknown)[None])
    assert (found.best_zone[0], found.located[0]) == (3, False)


def test_noise_gets_no_zone_and_a_toss_up_is_not_called_noise():
    targets = CELLS.targets(np.full((3, 2), 30.0))
    found = decide(targets, np.array([[3.0, 0], [0, 3], [0, 0.2]]), (Kind("crack"), Kind("rubbing", True)))
    assert found.kind.tolist() == [0, 1, 0]
    assert found.located.tolist() == [True, False, True]


def test_the_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 5))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(3 * logits, np.eye(5)[truth]) == pytest.approx(3, rel=0.1)


def test_cells_in_any_order_with_gaps_and_an_empty_zone_are_summed_as_a_plain_loop_does():
    rng = np.random.default_rng(0)
    cell_zones = rng.choice([-1, 0, 2, 3], 60)
    readout = replace(CELLS.readout(), cell_zones=tuple(cell_zones), cell_xy_mm=(), has_unknown=False)
    card = ModelCard(tuple("1234"), Acquisition(1e6, 1), Preprocessing(Window(1e6, 64)), readout)
    shares = rng.dirichlet(np.full(60, 0.2), 200)
    expected = np.array([[row[cell_zones == zone].sum() for zone in range(4)] for row in shares])
    found = Decider(card).decide(np.log(shares + 1e-20))
    assert np.array_equal(found.best_zone, expected.argmax(axis=1))
    assert np.allclose(found.confidence, expected.max(axis=1))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_scores_that_are_not_finite_give_no_zone(value):
    probabilities = CELLS.targets(np.array([[10.0, 10.0]]))
    probabilities[0, 5] = value
    found = decide(probabilities)
    assert (found.confidence[0], found.located[0]) == (0, False)
