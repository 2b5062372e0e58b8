"""The network that names a hit's kind, where there is no site."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from edge.bands import PHASE_BANK
from edge.conversion import Window
from edge.model_card import Kind
from edge.preprocess import Preprocessing
from zone_training import augment, estimate, trainer
from zone_training.augment import Rng
from zone_training.examples import Lessons, kinds_summary, kinds_to_learn
from zone_training.kinds.unfamiliar import unfamiliar_hits
from zone_training.learners import Advance
from zone_training.networks.base import Network, seeded
from zone_training.networks.design import Design
from zone_training.progress import progress_bar
from zone_training.recordings import Recordings, by_kind, joined

UNNAMED_KIND = "other"
_STEPS = 400
_JUDGED_FOLDS = 2
_GENTLE, _RECOLOURED, _UNFAMILIAR = 352, 160, 192  # in a lot
_NOISE_DOUBT = 1.5  # in logits
_WIDTH, _HEAD_STEPS = 24, 4


@dataclass(frozen=True)
class KindFit:
    network: nn.Module
    kinds: tuple[Kind, ...]
    summary: list[str]


def fit_kinds(
    measured: Recordings,
    simulated: Recordings | None,
    design: Design,
    window: Window,
    effort: float,
    rng: Rng,
) -> KindFit | None:
    """`None` where the hits carry fewer than two kinds."""
    simulated = simulated[simulated.kind != ""] if simulated else None
    simulated_kinds = tuple(np.unique(simulated.kind).tolist()) if simulated else ()
    if not kinds_to_learn(measured, simulated_kinds):
        return None
    if measured.is_noise.any() and not ((measured.kind != "") & ~measured.is_noise).any():
        # With only kinds of noise to choose from, it would call every hit noise.
        measured = replace(measured, kind=np.where(measured.kind == "", UNNAMED_KIND, measured.kind))
    kinds = kinds_to_learn(measured, simulated_kinds)
    noise = set(simulated.kind[simulated.is_noise].tolist()) if simulated else set()
    kinds = tuple(replace(kind, is_noise=kind.is_noise or kind.name in noise) for kind in kinds)
    named, unnamed = measured[measured.kind != ""], measured[measured.kind == ""]
    # Hits of no stated kind teach only that they are not noise.
    always = [*([simulated] if simulated else []), *([unnamed] if measured.is_noise.any() else [])]
    learner = KindLearner(design, window, kinds, effort)
    summary = [kinds_summary(kinds)]
    folds = estimate.split_kinds(by_kind(named)[0], rng) if len(set(named.kind)) > 1 else None
    masks = folds.masks()[:_JUDGED_FOLDS] if folds else []
    with progress_bar("Learning kinds", len(masks) + 1) as bar:
        right = []
        for held in masks:
            network = learner.learn(joined([named[~held], *always]), rng, bar.update)
            right += (learner.names(network, named.volts[held]) == named.kind[held]).tolist()
        network = learner.learn(joined([named, *always]), rng, bar.update)
    if folds:
        result = estimate.share_text(sum(right), len(right))
        summary += [
            f"Cross-validated accuracy of kinds, with {folds.held_out} held out: {result}.",
            folds.caveat,
        ]
    return KindFit(network, kinds, summary)


class KindLearner(Lessons):
    def __init__(self, design: Design, window: Window, kinds: tuple[Kind, ...], effort: float) -> None:
        settings = Preprocessing(window, design.normalization)
        super().__init__(settings, lambda rows, _: np.zeros((len(rows), 0), np.float32), kinds)
        self._design, self._window, self._effort = design, window, effort

    def learn(self, recordings: Recordings, rng: Rng, advance: Advance) -> nn.Module:
        plan = self._design.plan(_STEPS * self._effort, 6e-3, self._window)
        with seeded(rng):
            if self._design.arch == "matched":
                network = _on_phases(self._window, len(self.kinds))
            else:
                network = self._design.build(self._window, len(self.kinds), rng)
            trainer.train(
                network,
                lambda rng: self._lot(recordings, rng),
                plan,
                rng,
                lambda: advance(0.999 / plan.steps),
            )
        # Noise that is missed shows up as unlocated hits, while damage that is called noise raises no alert.
        network.head[-1].get_parameter("bias").data -= _NOISE_DOUBT * torch.tensor(
            [kind.is_noise for kind in self.kinds]
        )
        return network.deployable()

    def names(self, network: nn.Module, volts: np.ndarray) -> np.ndarray:
        return self._kind_names[trainer.hit_scores(network, volts, self.settings).argmax(axis=1)]

    def _lot(self, recordings: Recordings, rng: Rng) -> trainer.Examples:
        """Most hits keep their spectrum, which is what sets kinds apart."""
        chosen = recordings[recordings.sample_rows(_GENTLE + _RECOLOURED, rng)]
        # Channels may differ in unit, and the noise that is added must not drown the smallest.
        chosen.volts[:] /= np.abs(chosen.volts).max(axis=2, keepdims=True) + np.float32(1e-30)
        gentle = chosen.volts[:_GENTLE] * np.sign(augment.uniform(rng, -1, 1, _GENTLE, 1, 1))
        for change in (augment.stretch, augment.shift, augment.add_noise):
            gentle = change(gentle, rng)
        volts, kind = [gentle, augment.augmented(chosen.volts[_GENTLE:], rng)], [chosen.kind]
        if chosen.is_noise.any() and not chosen.is_noise.all():
            # Only what is like the recorded noise may be dismissed as noise.
            like = chosen.volts[rng.choice(np.flatnonzero(~chosen.is_noise), _UNFAMILIAR)]
            volts.append(unfamiliar_hits(like, self._window.pretrigger or 0, rng))
            kind.append(np.full(_UNFAMILIAR, ""))
        return self._unknown(np.concatenate(volts), np.concatenate(kind))


class _SizesAndLevels(nn.Module):
    """From the matched network's input: the size of each band's signal, and each channel's band levels."""

    def __init__(self, channels: int, steps: int) -> None:
        super().__init__()
        self._bands, self._steps = channels * PHASE_BANK.bands, steps

    def forward(self, inputs: Tensor) -> Tensor:
        signal = inputs[:, : 2 * self._bands]
        power = (signal * signal).reshape(-1, self._bands, 2, self._steps).sum(2)
        return torch.cat([power.sqrt(), inputs[:, 3 * self._bands :]], dim=1)


def _on_phases(window: Window, scores: int) -> Network:
    channels, steps = len(window.channels), PHASE_BANK.steps(window)
    layers: list[nn.Module] = [_SizesAndLevels(channels, steps)]
    planes = channels * (PHASE_BANK.bands + 1)
    while len(layers) == 1 or steps > _HEAD_STEPS:
        layers += [nn.Conv1d(planes, _WIDTH, 7, 3, 3, bias=False), nn.BatchNorm1d(_WIDTH), nn.ReLU()]
        planes, steps = _WIDTH, math.ceil(steps / 3)
    return Network(nn.Sequential(*layers), nn.Sequential(nn.Flatten(), nn.Linear(planes * steps, scores)))
