"""A fit from a drawing, with a published network in place of the strided one."""

from dataclasses import dataclass, replace

from edge.model_card import Kind
from zone_training.fit_site import SiteFit
from zone_training.networks.design import Design
from zone_training.site_learner import SiteLearner


@dataclass(frozen=True)
class DesignedSiteFit(SiteFit):
    design: Design

    def _learner(self, kinds: tuple[Kind, ...]) -> SiteLearner:
        learner = super()._learner(kinds)
        settings = replace(learner.lessons.settings, normalization=self.design.normalization)
        learner.lessons.settings, learner.card = settings, replace(learner.card, preprocessing=settings)
        network = self.design.build(self.window, learner.card.score_count, self._rng(0))
        learner.network = network.eval()  # type: ignore[assignment]
        return learner
