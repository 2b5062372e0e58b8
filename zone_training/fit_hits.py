"""A model from labelled hits: their zones, their kinds, or both."""

from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from edge.conversion import Window
from edge.model_card import ModelCard, Readout
from edge.preprocess import Preprocessing
from export.model_folder import FloatModel
from firmware_bridge.hits import Acquisition
from zone_training import augment, estimate, trainer
from zone_training.examples import MIN_CONFIDENCE
from zone_training.kinds.network import fit_kinds
from zone_training.learners import Augmenting, Freezing, Learner, Matching
from zone_training.matched import MatchedNetwork
from zone_training.networks.base import Branches
from zone_training.networks.design import Design
from zone_training.options import FitOptions
from zone_training.progress import progress_bar
from zone_training.recordings import NO_ZONE, Recordings, as_hits, by_kind, joined

_GOOD_ENOUGH = 0.9  # matched filters that do this well need no rival
_USABLE = 0.8
_POOR = "That is too low to rely on. Record more hits in each zone, use fewer zones, or give a --site."
_RIVAL_FOLDS = 2
_JUDGED_COPIES = 600
_EXPORTED_KIND_COPIES = 200


@dataclass(frozen=True)
class _Trial:
    """A learner's results on held-out hits, as recorded and then augmented."""

    learner: Learner
    scores: np.ndarray
    zone_index: np.ndarray
    right: np.ndarray  # for each hit as recorded: 1, 0, or NaN where it was not judged


@dataclass(frozen=True)
class _Zones:
    design: Design
    networks: list[nn.Module]
    readout: Readout
    summary: list[str]


class HitsFit:
    def __init__(
        self,
        recordings: Recordings,
        simulated: Recordings | None,
        zones: tuple[str, ...],
        window: Window,
        options: FitOptions,
    ) -> None:
        self._all, self._simulated = recordings, simulated
        self._recordings = recordings.about_zones()
        self._zones, self._window, self._options = zones, window, options
        self._rng = np.random.default_rng(options.seed)

    def model(self, acquisition: Acquisition) -> FloatModel:
        """Kinds get a network of their own, on the same input, so they leave the zones' scores alone."""
        options = self._options
        if len(set(self._all.kind.tolist()) - {""}) > 1:
            by_kind(self._all)  # refuses unsound kinds before the long part
        if self._zones:
            zones = self._fit_zones()
            exported = [self._with_copies(self._all[self._all.zone_index != NO_ZONE], _JUDGED_COPIES)]
        else:
            lack = "No hit has a zone label, so the model names kinds and locates nothing."
            zones, exported = (
                _Zones(Design(options.arch or "strided", options.width), [], Readout(), [lack]),
                [],
            )
        networks, readout, summary = zones.networks, zones.readout, zones.summary
        kind_rng = np.random.default_rng([options.seed, 1])
        if kinds := fit_kinds(
            self._all, self._simulated, zones.design, self._window, options.effort, kind_rng
        ):
            networks, summary = [*networks, kinds.network], [*summary, *kinds.summary]
            readout = replace(readout, kinds=kinds.kinds)
            exported.append(self._with_copies(self._all, _EXPORTED_KIND_COPIES))
        settings = Preprocessing(self._window, zones.design.normalization)
        card = ModelCard(self._zones, acquisition, settings, readout, summary=tuple(filter(None, summary)))
        hits = joined(exported)
        network = Branches(*networks) if len(networks) > 1 else networks[0]
        names = np.array([*self._zones, ""])[hits.zone_index]
        return FloatModel(
            trainer.to_onnx(network, zones.design.inputs(hits.volts[:2], self._window)),
            card,
            as_hits(hits.volts, names, self._window, acquisition, hits.kind if kinds else None),
        )

    def _fit_zones(self) -> _Zones:
        folds, chosen = estimate.split(self._recordings, self._rng), self._options.arch
        trials = [self._cross_validate(chosen or ("strided" if self._simulated else "matched"), folds)]
        if chosen is None and not self._simulated and np.nanmean(trials[0].right) < _GOOD_ENOUGH:
            trials.append(self._cross_validate("strided", folds))
        judged = np.isfinite(sum(trial.right for trial in trials))
        trial = max(trials, key=lambda each: each.right[judged].mean())
        design = trial.learner.design
        with progress_bar(f"Training ({design.arch})", 1) as bar:
            network = trial.learner.learn(self._recordings, bar.update)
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
            f"Trained the {design.arch} network on {len(self._recordings)} hits in {len(self._zones)} zones.",
            f"Cross-validated accuracy, with {folds.held_out} held out: {result}.",
            folds.caveat,
            _POOR if np.nanmean(trial.right) < _USABLE else "",
        ]
        readout = Readout(has_unknown=True, temperature=temperature, min_confidence=MIN_CONFIDENCE)
        return _Zones(design, [network.deployable()], readout, summary)

    def _learner(self, arch: str) -> Learner:
        options = self._options
        settings = Design(arch, options.width), self._window, len(self._zones), options.effort, self._rng
        if arch == "matched":
            return Matching(*settings)
        learner = Freezing(*settings) if options.transfer == "published" else Augmenting(*settings)
        if isinstance(learner, Freezing):
            learner.unfreeze = options.unfreeze
        if self._simulated:
            with progress_bar("Pre-training", 1) as bar:
                learner.pretrain(self._simulated.about_zones(), bar.update)
        return learner

    def _cross_validate(self, arch: str, folds: estimate.Folds) -> _Trial:
        learner = self._learner(arch)
        masks = folds.masks()[: _RIVAL_FOLDS if isinstance(learner, Augmenting) else None]
        right = np.full(len(self._recordings), np.nan)
        all_scores, all_zones = [], []
        with progress_bar(f"Cross-validating ({arch})", len(masks)) as bar:
            for held in masks:
                network = learner.learn(self._recordings[~held], bar.update)
                score = network.matches if isinstance(network, MatchedNetwork) else network
                held_out = self._recordings[held]
                scores = trainer.hit_scores(score, held_out.volts, learner.lessons.settings)
                found = scores[:, : len(self._zones)].argmax(axis=1)
                right[held] = np.where(held_out.zone_index == NO_ZONE, np.nan, found == held_out.zone_index)
                copies = self._with_copies(held_out, _JUDGED_COPIES // len(masks))
                all_scores.append(trainer.hit_scores(score, copies.volts, learner.lessons.settings))
                all_zones.append(copies.zone_index)
        return _Trial(learner, np.concatenate(all_scores), np.concatenate(all_zones), right)

    def _with_copies(self, recordings: Recordings, copies: int) -> Recordings:
        """Up to `copies` of the hits as recorded, and as many augmented ones: later hits will differ more."""
        rows = np.concatenate(
            [self._rng.permutation(len(recordings))[:copies], recordings.sample_rows(copies, self._rng)]
        )
        chosen = recordings[rows]
        chosen.volts[-copies:] = augment.augmented(chosen.volts[-copies:], self._rng)
        return chosen
