"""A model from labelled hits alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from edge.conversion import Window
from edge.model_card import ModelCard, Readout
from edge.preprocess import Normalization, Preprocessing
from export.model_folder import FloatModel
from firmware_bridge.hits import Acquisition
from zone_training import augment, estimate, trainer
from zone_training.augment import Rng
from zone_training.examples import MIN_CONFIDENCE, Lessons, sample_rows
from zone_training.matched import MatchedNetwork
from zone_training.progress import progress_bar
from zone_training.recordings import NO_ZONE, Recordings, as_hits
from zone_training.strided import StridedNetwork

_NORMALIZATIONS: dict[str, Normalization] = {"matched": "phases", "strided": "envelopes"}
_TUNING_STEPS = 40
_TUNING_WORK = 6e6  # filter values times hits, in a step
_GOOD_ENOUGH = 0.9  # matched filters that do this well need no rival
_RIVAL_FOLDS = 2
_STRIDED_STEPS = 1200
_PRETRAINING_STEPS = 6000
_JUDGED_COPIES = 600


@dataclass(frozen=True)
class _Trial:
    """An architecture's results on held-out hits, as recorded and then augmented."""

    scores: np.ndarray
    zone_index: np.ndarray
    right: np.ndarray  # for each hit as recorded: 1, 0, or NaN where it was not judged


class HitsFit:
    def __init__(
        self, recordings: Recordings, zones: tuple[str, ...], window: Window, effort: float, rng: Rng
    ) -> None:
        self._recordings, self._zones, self._window = recordings, zones, window
        self._effort, self._rng = effort, rng
        targets = np.eye(len(zones) + 1, dtype=np.float32)
        self._lessons = {
            arch: Lessons(Preprocessing(window, normalization), lambda zone_index, _: targets[zone_index])
            for arch, normalization in _NORMALIZATIONS.items()
        }
        self._start: dict[str, torch.Tensor] | None = None

    def pretrain(self, simulated: Recordings) -> None:
        network = self._new_strided()
        with progress_bar("Pre-training", 1) as bar:
            self._teach(network, simulated, _PRETRAINING_STEPS, 6e-3, bar.update)
        self._start = network.state_dict()

    def model(self, arch: str | None, acquisition: Acquisition) -> FloatModel:
        folds = estimate.split(self._recordings, self._rng)
        masks = folds.masks()
        learners: dict[str, Callable[..., MatchedNetwork | StridedNetwork]] = {
            "matched": self._matched,
            "strided": self._strided,
        }
        first = arch or ("strided" if self._start else "matched")
        trials = {first: self._cross_validate(first, learners[first], masks)}
        if arch is None and not self._start and np.nanmean(trials[first].right) < _GOOD_ENOUGH:
            trials["strided"] = self._cross_validate("strided", self._strided, masks)
        judged = np.isfinite(sum(trial.right for trial in trials.values()))
        arch = max(trials, key=lambda name: trials[name].right[judged].mean())
        trial = trials[arch]
        with progress_bar(f"Training ({arch})", 1) as bar:
            network = learners[arch](self._recordings, bar.update)
        temperature = 1.0
        if isinstance(network, MatchedNetwork):
            network.sharpness, network.stranger_match = estimate.fit_match_scale(
                trial.scores, trial.zone_index
            )
        else:
            temperature = estimate.fit_temperature(
                trial.scores, np.eye(len(self._zones) + 1)[trial.zone_index]
            )
        result = estimate.share_text(int(np.nansum(trial.right)), int(np.isfinite(trial.right).sum()))
        summary = [
            f"Trained the {arch} network on {len(self._recordings)} hits in {len(self._zones)} zones.",
            f"Cross-validated accuracy, with {folds.held_out} held out: {result}.",
            folds.caveat,
        ]
        readout = Readout(has_unknown=True, temperature=temperature, min_confidence=MIN_CONFIDENCE)
        card = ModelCard(
            self._zones,
            acquisition,
            self._lessons[arch].settings,
            readout,
            summary=tuple(filter(None, summary)),
        )
        volts, zone_index = self._with_copies(
            self._recordings[self._recordings.zone_index != NO_ZONE], _JUDGED_COPIES
        )
        hits = as_hits(volts, np.array(self._zones)[zone_index], self._window, acquisition)
        return FloatModel(
            trainer.to_onnx(network.deployable(), self._lessons[arch].inputs(volts[:2])), card, hits
        )

    def _cross_validate(
        self, arch: str, learn: Callable[..., MatchedNetwork | StridedNetwork], masks: list[np.ndarray]
    ) -> _Trial:
        masks = masks if arch == "matched" else masks[:_RIVAL_FOLDS]
        right = np.full(len(self._recordings), np.nan)
        all_scores, all_zones = [], []
        with progress_bar(f"Cross-validating ({arch})", len(masks)) as bar:
            for held in masks:
                network = learn(self._recordings[~held], bar.update)
                score = network.matches if isinstance(network, MatchedNetwork) else network
                held_out = self._recordings[held]
                found = trainer.scores(score, self._lessons[arch].inputs(held_out.volts))[
                    :, : len(self._zones)
                ].argmax(axis=1)
                right[held] = np.where(held_out.zone_index == NO_ZONE, np.nan, found == held_out.zone_index)
                volts, zone_index = self._with_copies(held_out, _JUDGED_COPIES // len(masks))
                all_scores.append(trainer.scores(score, self._lessons[arch].inputs(volts)))
                all_zones.append(zone_index)
        return _Trial(np.concatenate(all_scores), np.concatenate(all_zones), right)

    def _with_copies(self, recordings: Recordings, copies: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to `copies` of the hits as recorded, and as many augmented ones: later hits will differ more."""
        rows = np.concatenate(
            [self._rng.permutation(len(recordings))[:copies], sample_rows(recordings, copies, self._rng)]
        )
        volts = recordings.volts[rows]
        volts[-copies:] = augment.augmented(volts[-copies:], self._rng)
        return volts, recordings.zone_index[rows]

    def _matched(self, recordings: Recordings, advance: Callable[[float], object]) -> MatchedNetwork:
        recordings = recordings[recordings.zone_index != NO_ZONE]
        network = MatchedNetwork(
            self._lessons["matched"].inputs(recordings.volts), recordings.zone_index, len(self._zones)
        )
        # Gently: the filters start out nearly right, and learn only which parts of a hit not to trust.
        batch = int(np.clip(_TUNING_WORK / network.filters.numel(), 4, 64))
        plan = trainer.Plan(max(1, round(_TUNING_STEPS * self._effort)), batch, 0.03)

        def source(rng: Rng) -> trainer.Examples:
            return self._lessons["matched"].recorded(recordings, batch, rng)

        trainer.train(network, source, plan, self._rng, lambda: advance(0.999 / plan.steps))
        return network

    def _strided(self, recordings: Recordings, advance: Callable[[float], object]) -> StridedNetwork:
        network = self._new_strided()
        if self._start:
            network.load_state_dict(self._start)
        self._teach(network, recordings, _STRIDED_STEPS, 1.5e-3 if self._start else 6e-3, advance)
        return network

    def _new_strided(self) -> StridedNetwork:
        return StridedNetwork(self._window, len(self._zones) + 1, self._rng)

    def _teach(
        self,
        network: nn.Module,
        recordings: Recordings,
        steps: int,
        rate: float,
        advance: Callable[[float], object],
    ) -> None:
        channels = recordings.volts.shape[1]
        plan = trainer.Plan(
            max(1, round(steps * self._effort / channels**0.5)), 64, rate, 0.05, half_precision=True
        )

        def source(rng: Rng) -> trainer.Examples:
            return self._lessons["strided"].recorded_and_strange(recordings, rng)

        trainer.train(network, source, plan, self._rng, lambda: advance(0.999 / plan.steps))
