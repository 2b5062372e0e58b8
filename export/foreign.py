"""Taking in a model from elsewhere, and catching a spec that describes it wrongly.

Comparing int8 with float cannot do that, since both would be fed the same wrong input. Labelled hits can.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edge.conversion import MismatchError
from edge.decision import Decider
from edge.locator import score
from edge.model_card import ModelCard
from edge.preprocess import prepare
from edge.runtimes import Network, open_network
from edge.schema import read_toml, require
from export.adapt import adapted, read_onnx
from export.model_folder import FloatModel
from export.spec import Spec
from firmware_bridge.errors import UserError
from firmware_bridge.hit_file import load_hits
from firmware_bridge.hits import Hits

_SEARCH_HITS = 300
_TELLING_GAIN = 0.05  # another spec that is this much more accurate, and by 3 hits, is the true one
_NORMALIZATIONS = ("peak", "rms", "standard", "min-max", "root")


def load_foreign(
    network_path: Path, spec_path: Path, hits_path: Path, min_accuracy: float | None
) -> FloatModel:
    spec, hits = read_toml(Spec, spec_path), load_hits(hits_path)
    hits, labels = _labelled(hits, spec, hits_path)
    model = read_onnx(network_path)
    try:
        card = spec.card(hits)
        example = prepare(hits[:3], card.preprocessing)
        content = adapted(model, example).SerializeToString()
        network = _taking_either_order(open_network("onnx", content), example.shape[1:])
        scores = score(network, card, hits)
        _check_scores(scores, spec)
    except MismatchError as error:
        raise UserError(f"{hits_path} does not fit {spec_path}: {error}") from None
    except UserError as error:
        raise UserError(f"{network_path} with {spec_path}: {error}") from None
    right = int((scores.argmax(axis=1) == labels).sum())
    # By default, halfway from guessing to perfect.
    least = (1 + 1 / len(spec.zones)) / 2 if min_accuracy is None else min_accuracy
    is_poor = right / len(hits) < least
    rival = _better_spec(network, spec, hits, labels, scores) if is_poor or min_accuracy is None else None
    if is_poor or rival:
        advice = rival or f"At least {least:.0%} is expected: check each setting against the training code"
        raise UserError(
            f"{spec_path} looks wrong: with it, the accuracy on {hits_path} is {right / len(hits):.1%} "
            f"({right} of {len(hits)}). {advice}. If the spec is right, accept this with --min-accuracy"
        )
    return FloatModel(content, _softened(card, scores, labels), hits)


def _taking_either_order(network: Network, hit_shape: tuple[int, ...]) -> Network:
    """A network with a flat input shows no axis order, so both have to be tried on it."""
    return lambda inputs: network(inputs.reshape(-1, *hit_shape))


def _labelled(hits: Hits, spec: Spec, path: Path) -> tuple[Hits, np.ndarray]:
    """The hits that have a zone, and its number among the classes."""
    if hits.zone is None or not (hits.zone != "").any():
        raise UserError(
            f"{path}: no hit has a 'zone' label, so the spec cannot be checked; give labelled hits"
        )
    rows = hits.zone != ""
    names = hits.zone[rows].tolist()
    strangers, absent = sorted(set(names) - set(spec.zones)), sorted(set(spec.zones) - set(names))
    require(
        not strangers,
        f"{path} has the zones {strangers[:10]}, which are not among the spec's classes; use the same names",
    )
    require(not absent, f"{path} has no hit of the zones {absent[:10]}; int8 needs hits of every class")
    numbers = {zone: number for number, zone in enumerate(spec.zones)}
    return hits if rows.all() else hits[rows], np.array([numbers[name] for name in names])


def _check_scores(scores: np.ndarray, spec: Spec) -> None:
    require(
        scores.shape[1] == len(spec.zones),
        f"the network gives {scores.shape[1]} scores, but classes names {len(spec.zones)} zones",
    )
    require(
        np.isfinite(scores).all(), "the network gives NaN or infinite scores; check normalization and scale"
    )
    fractions = scores.min() >= 0 and scores.max() <= 1 + 1e-5
    if spec.output == "probabilities":
        require(fractions, 'the scores are not between 0 and 1, so no probabilities; set output = "logits"')
    elif fractions and np.allclose(scores.sum(axis=1), 1, atol=1e-3):
        raise UserError('each hit\'s scores add up to 1, so they are no logits; set output = "probabilities"')


def _better_spec(
    network: Network, spec: Spec, hits: Hits, labels: np.ndarray, scores: np.ndarray
) -> str | None:
    """A sentence on the one change to the spec that helps most, if any helps beyond doubt."""
    rows = np.random.default_rng(0).permutation(len(hits))[:_SEARCH_HITS]
    hits, labels, answers = hits[rows], labels[rows], scores.argmax(axis=1)[rows]
    needed = (answers == labels).sum() + max(3, math.ceil(_TELLING_GAIN * len(hits)))
    if needed > len(hits):
        return None
    order = _class_order(answers, labels, len(spec.zones))
    trials: list[tuple[int, dict[str, Any]]] = [
        ((order[answers] == labels).sum(), {"classes": [spec.zones[index] for index in order]})
    ]
    for change in _changes(spec, hits):
        try:
            with np.errstate(all="ignore"):
                other = score(network, replace(spec, **change).card(hits), hits)
        except UserError:
            continue  # the hits cannot feed that spec
        trials.append(((other.argmax(axis=1) == labels).sum(), change))
    right, change = max(trials, key=lambda trial: trial[0])
    settings = " and ".join(
        f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in change.items()
    )
    return f"With {settings} it would be {right / len(hits):.1%}" if right >= needed else None


def _class_order(answers: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """For each output, the label that it goes with most, each label taken once."""
    together = np.zeros((count, count))
    np.add.at(together, (answers, labels), 1)
    together += np.eye(count) / 2  # a tie keeps the stated order
    order = np.zeros(count, int)
    for _ in range(count):
        output, label = divmod(int(together.argmax()), count)
        order[output] = label
        together[output] = together[:, label] = -1
    return order


def _changes(spec: Spec, hits: Hits) -> Iterator[dict[str, Any]]:
    """The mistakes that leave the network's input the same shape."""
    acquisition = hits.acquisition
    for name in _NORMALIZATIONS:
        yield {"normalization": name} | ({} if spec.scale == 1 else {"scale": 1.0})
    for scale in (1.0, 1e3, 1e6, 1 / acquisition.volts_per_count, 1 / acquisition.volts_per_count / 32768):
        yield {"normalization": "none", "scale": scale}
    for rate_hz in (acquisition.sample_rate_hz, spec.sample_rate_hz / 2, spec.sample_rate_hz * 2):
        yield {"sample_rate_hz": rate_hz}
    for pretrigger in (0, acquisition.pretrigger):
        if None not in (pretrigger, acquisition.pretrigger):
            yield {"pretrigger": pretrigger}
    if hits.channels == 1:
        return
    if spec.channels and len(spec.channels) == 1:
        yield from ({"channels": (channel + 1,)} for channel in range(hits.channels))
    else:
        yield {"per_channel": not spec.per_channel}
        yield {"axis_order": "channels-last" if spec.axis_order == "channels-first" else "channels-first"}


def _softened(card: ModelCard, scores: np.ndarray, labels: np.ndarray) -> ModelCard:
    """With the temperature that fits the labels best. Never below 1: the model may have trained on them."""

    def loss(candidate: ModelCard) -> float:
        likelihoods = Decider(candidate).probabilities(scores)[np.arange(len(labels)), labels]
        return -np.log(likelihoods + 1e-12).mean()

    temperatures = np.geomspace(1, 30, 36).round(3).tolist()
    return min(
        (replace(card, readout=replace(card.readout, temperature=value)) for value in temperatures), key=loss
    )
