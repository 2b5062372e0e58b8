"""What a study asks, and what it finds."""

from dataclasses import dataclass

import numpy as np
from sklearn import metrics

from zone_training.estimate import Folds
from zone_training.recordings import Recordings

MEASURES = ("accuracy", "precision", "recall")


@dataclass(frozen=True, eq=False)
class Task:
    name: str  # "zones" or "kinds"
    classes: tuple[str, ...]
    hits: Recordings  # numbered by class
    folds: Folds
    tests: dict[str, Recordings]


@dataclass(frozen=True)
class Footprint:
    """The first fold's network after export. The accuracies are on its held-out hits and the test hits."""

    weights: int
    refusal: str = ""  # why export wrote no bundle
    size_kb: float | None = None
    latency_us: float | None = None
    judged_hits: int | None = None
    float_accuracy: float | None = None
    onnx_accuracy: float | None = None
    tflite_accuracy: float | None = None


@dataclass(frozen=True, eq=False)
class FoldResult:
    truth: np.ndarray
    found: np.ndarray
    test_accuracy: np.ndarray  # for each test file
    losses: np.ndarray  # epochs × 2; empty for a method that has no epochs
    share_heard: float  # NaN but for the reinforcement learner

    def measures(self) -> tuple[float, float, float]:
        """Precision and recall are means over the fold's classes; a class that is never named scores 0."""
        precision, recall, _, _ = metrics.precision_recall_fscore_support(
            self.truth, self.found, labels=np.unique(self.truth), average="macro", zero_division=0
        )
        return float(np.mean(self.truth == self.found)), float(precision), float(recall)


@dataclass(frozen=True, eq=False)
class Result:
    method: str
    variant: str  # "", "transfer" or "ICA"
    folds: list[FoldResult]
    footprint: Footprint | None

    @property
    def title(self) -> str:
        return f"{self.method} + {self.variant}" if self.variant else self.method

    def measures(self) -> np.ndarray:
        """folds × `MEASURES`."""
        return np.array([fold.measures() for fold in self.folds])

    def test_accuracy(self) -> np.ndarray:
        return np.mean([fold.test_accuracy for fold in self.folds], axis=0)

    def confusion(self, classes: int) -> np.ndarray:
        """Held-out hits of all folds: the true class down, the named one across."""
        counts = np.zeros((classes, classes), int)
        for fold in self.folds:
            np.add.at(counts, (fold.truth, fold.found), 1)
        return counts
