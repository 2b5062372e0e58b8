"""Cross-validating one method at a time, and keeping each finished fold so that a study can resume."""

import json
import zlib
from collections.abc import Callable
from dataclasses import asdict
from functools import cache, partial

import numpy as np
import torch

from edge.conversion import Window
from edge.preprocess import Preprocessing
from zone_training import trainer
from zone_training.augment import Rng
from zone_training.cache import Arrays, cache_path, cached
from zone_training.intake import Intake
from zone_training.kinds.methods import Classifier, train_method
from zone_training.learners import Matching
from zone_training.networks import published
from zone_training.networks.base import Network
from zone_training.networks.design import Design
from zone_training.options import WIDTHS, StudyOptions
from zone_training.recordings import Recordings, joined
from zone_training.study.footprint import footprint
from zone_training.study.task import FoldResult, Footprint, Result, Task

_PROGRESS_FOLDER = "progress"
_STUDY_VERSION = 1  # raise it when a method changes, so that no old fold is taken for a new one


class Runner:
    def __init__(
        self, options: StudyOptions, intake: Intake, task: Task, simulated: Recordings | None
    ) -> None:
        self._options, self._intake, self._task, self._simulated = options, intake, task, simulated
        self._window, self._effort = intake.window, options.effort
        data = task.name, task.hits, task.folds.number, list(task.tests.values()), simulated
        self._inputs = cache_path(
            "study", (_STUDY_VERSION, data, self._window, self._effort, options.seed)
        ).name

    def kept(self, key: tuple, compute: Callable[[Rng], Arrays], arch: str | None = None) -> Arrays:
        """Computed once for these inputs. Each key has its own random stream, so the order is no matter."""
        name = cache_path(key[0], (self._inputs, key, _layers(arch, self._window))).name
        path = self._options.output / _PROGRESS_FOLDER / name
        rng = np.random.default_rng([self._options.seed, zlib.crc32(repr(key).encode())])
        return cached(path, lambda: compute(rng))

    def zones(self, arch: str, variant: str, advance: Callable[[], object]) -> Result:
        design = Design(arch, (self._options.width or WIDTHS[arch]) if arch in WIDTHS else None)
        settings, unfreeze = Preprocessing(self._window, design.normalization), self._options.unfreeze

        def train(taught: Recordings, rng: Rng) -> Classifier:
            classes, losses = len(self._task.classes), None
            if arch == "matched":
                matched = Matching(design, self._window, classes, self._effort, rng).learn(
                    taught, lambda _: None
                )
                network: torch.nn.Module = matched
                deployed = matched.deployable()
            else:
                if variant:
                    examples = published.examples_of(taught, design, self._window)
                    trained = published.transferred(
                        self._pretrained(design), examples, unfreeze, self._effort, rng
                    )
                else:
                    trained = published.from_scratch(design, self._window, taught, self._effort, rng)
                network = deployed = trained.network
                losses = trained.losses

            def predict(volts: np.ndarray) -> np.ndarray:
                return trainer.hit_scores(network, volts, settings)[:, :classes].argmax(axis=1)

            return Classifier(predict, (deployed, settings), losses)

        return self._cross_validated(
            arch, variant, (design.width, bool(variant) and unfreeze), train, advance
        )

    def kinds(self, method: str, variant: str, advance: Callable[[], object]) -> Result:
        def train(taught: Recordings, rng: Rng) -> Classifier:
            return train_method(
                method, bool(variant), taught, self._task.classes, self._window, self._effort, rng
            )

        return self._cross_validated(method, variant, (), train, advance)

    def _pretrained(self, design: Design) -> Network:
        simulated = self._simulated
        assert simulated is not None

        def weights(rng: Rng) -> Arrays:
            network = published.from_scratch(design, self._window, simulated, self._effort, rng).network
            return {name: value.contiguous().numpy() for name, value in network.state_dict().items()}

        network = design.in_parts(self._window, int(simulated.zone_index.max()) + 1, np.random.default_rng(0))
        stored = self.kept(("pretrained", design), weights, design.arch)
        network.load_state_dict({name: torch.from_numpy(value) for name, value in stored.items()})
        return network

    def _cross_validated(
        self,
        method: str,
        variant: str,
        settings: tuple,
        train: Callable[[Recordings, Rng], Classifier],
        advance: Callable[[], object],
    ) -> Result:
        folds, exported = [], None
        for number, held in enumerate(self._task.folds.masks()):
            key = method, variant, settings, number
            stored = self.kept(
                key,
                partial(self._fold, train, held, number == 0),
                "strided" if method == "network" else method,
            )
            if "footprint" in stored:
                exported = Footprint(**json.loads(str(stored["footprint"])))
            results = stored["found"], stored["test_accuracy"], stored["losses"], float(stored["share_heard"])
            folds.append(FoldResult(self._task.hits.zone_index[held], *results))
            advance()
        return Result(method, variant, folds, exported)

    def _fold(
        self, train: Callable[[Recordings, Rng], Classifier], held: np.ndarray, exports: bool, rng: Rng
    ) -> Arrays:
        taught, judged, tests = self._task.hits[~held], self._task.hits[held], list(self._task.tests.values())
        classifier = train(taught, rng)
        arrays: Arrays = {
            "found": classifier.predict(judged.volts),
            "test_accuracy": np.array(
                [np.mean(classifier.predict(each.volts) == each.zone_index) for each in tests]
            ),
            "losses": np.empty((0, 2)) if classifier.losses is None else classifier.losses,
            "share_heard": classifier.share_heard(judged.volts).mean() if classifier.share_heard else np.nan,
        }
        if exports and classifier.network:
            unseen, acquisition = joined([judged, *tests]), self._intake.acquisition
            cost = footprint(*classifier.network, taught, unseen, self._window, acquisition, rng)
            arrays["footprint"] = json.dumps(asdict(cost))
        return arrays


@cache
def _layers(arch: str | None, window: Window) -> str:
    """So that a release with other layers does not resume from this one's folds."""
    return (
        repr(Design(arch).build(window, 2, np.random.default_rng(0))) if arch in ("strided", *WIDTHS) else ""
    )
