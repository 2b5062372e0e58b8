"""The ways to teach a network zones from labelled hits. `fit` and `study` both choose among them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from edge.conversion import Window
from edge.preprocess import Preprocessing
from zone_training import augment, trainer
from zone_training.augment import Rng
from zone_training.examples import Lessons
from zone_training.matched import MatchedNetwork
from zone_training.networks import published
from zone_training.networks.base import Network
from zone_training.networks.design import Design
from zone_training.recordings import NO_ZONE, Recordings, joined

Advance = Callable[[float], object]  # takes the share of the work that was just done

_TUNING_STEPS = 40
_TUNING_WORK = 6e6  # filter values times hits, in a step
_STEPS, _PRETRAINING_STEPS = 1200, 6000
_STRANGER_SHARE = 0.15


class Learner:
    """Its networks give a score for each zone, and a last one for "unknown"."""

    def __init__(self, design: Design, window: Window, zone_count: int, effort: float, rng: Rng) -> None:
        self.design, self._window, self._effort, self._rng = design, window, effort, rng
        self._targets = targets = np.eye(zone_count + 1, dtype=np.float32)
        self.lessons = Lessons(
            Preprocessing(window, design.normalization), lambda zone_index, _: targets[zone_index]
        )

    def learn(self, recordings: Recordings, advance: Advance) -> MatchedNetwork | Network:
        raise NotImplementedError


class Matching(Learner):
    def learn(self, recordings: Recordings, advance: Advance) -> MatchedNetwork:
        recordings = recordings[recordings.zone_index != NO_ZONE]
        network = MatchedNetwork(
            self.lessons.inputs(recordings.volts), recordings.zone_index, len(self._targets) - 1
        )
        # Gently: the filters start out nearly right, and learn only which parts of a hit not to trust.
        batch = int(np.clip(_TUNING_WORK / network.filters.numel(), 4, 64))
        plan = trainer.Plan(max(1, round(_TUNING_STEPS * self._effort)), batch, 0.03)

        def source(rng: Rng) -> trainer.Examples:
            return self.lessons.recorded(recordings, batch, rng)

        trainer.train(network, source, plan, self._rng, lambda: advance(0.999 / plan.steps))
        return network


class Augmenting(Learner):
    """Our recipe: every layer learns, and every example is a hit changed anew."""

    _start: dict[str, Tensor] | None = None

    def pretrain(self, simulated: Recordings, advance: Advance) -> None:
        network = self.design.build(self._window, len(self._targets), self._rng)
        self._teach(network, simulated, _PRETRAINING_STEPS, 6e-3, advance)
        self._start = network.state_dict()

    def learn(self, recordings: Recordings, advance: Advance) -> Network:
        network = self.design.build(self._window, len(self._targets), self._rng)
        if self._start:
            network.load_state_dict(self._start)
        self._teach(network, recordings, _STEPS, 1.5e-3 if self._start else 6e-3, advance)
        return network

    def _teach(
        self, network: nn.Module, recordings: Recordings, steps: int, rate: float, advance: Advance
    ) -> None:
        def source(rng: Rng) -> trainer.Examples:
            return self.lessons.recorded_and_strange(recordings, rng)

        plan = self.design.plan(steps * self._effort, rate, self._window)
        trainer.train(network, source, plan, self._rng, lambda: advance(0.999 / plan.steps))


class Freezing(Learner):
    """The published recipe. Its new head also sees strangers, or the node would give every hit a zone."""

    unfreeze = False
    _pretrained: Network

    def pretrain(self, simulated: Recordings, advance: Advance) -> None:
        simulated = simulated[simulated.zone_index != NO_ZONE]
        self._pretrained = published.from_scratch(
            self.design, self._window, simulated, self._effort, self._rng
        ).network
        advance(1)

    def learn(self, recordings: Recordings, advance: Advance) -> Network:
        count = max(8, round(_STRANGER_SHARE * len(recordings)))
        like = recordings[self._rng.integers(len(recordings), size=count)]
        volts, _ = augment.strangers(like.volts, self._window.pretrigger or 0, self._rng)
        strangers = replace(like, volts=volts, zone_index=np.full(count, NO_ZONE))
        taught = joined([recordings, strangers])
        examples = self.lessons.inputs(taught.volts), self._targets[taught.zone_index]
        trained = published.transferred(self._pretrained, examples, self.unfreeze, self._effort, self._rng)
        advance(1)
        return trained.network
