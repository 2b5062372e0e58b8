"""Every method for kinds behind one call, for `study` and `classify`."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.decomposition import PCA, FastICA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from torch import nn

from edge.conversion import Window
from edge.model_card import Kind
from edge.preprocess import Preprocessing
from edge.schema import require
from zone_training import trainer
from zone_training.augment import Rng
from zone_training.kinds.features import hit_features
from zone_training.kinds.listener import WINDOWS, Listener
from zone_training.kinds.network import KindLearner
from zone_training.networks.design import Design
from zone_training.recordings import Recordings

_ICA_VARIANCE = 0.99  # the rest is dropped, since ICA would lift it as high as the signal


@dataclass(frozen=True, eq=False)
class Classifier:
    predict: Callable[[np.ndarray], np.ndarray]  # from volts to class numbers
    network: tuple[nn.Module, Preprocessing] | None = None  # where it can run on the node
    losses: np.ndarray | None = None  # epochs × 2
    share_heard: Callable[[np.ndarray], np.ndarray] | None = None


def train_method(
    method: str,
    ica: bool,
    taught: Recordings,
    names: tuple[str, ...],
    window: Window,
    effort: float,
    rng: Rng,
) -> Classifier:
    """`taught` are numbered by kind, as `by_kind` gives them."""
    if method in ("network", "tcn"):
        return _network(Design("tcn" if method == "tcn" else "strided"), taught, names, window, effort, rng)
    if method == "reinforcement":
        listener = Listener(taught, len(names), effort, rng)
        return Classifier(
            lambda volts: listener.play(volts)[0], share_heard=lambda volts: listener.play(volts)[1] / WINDOWS
        )
    seed = int(rng.integers(1 << 31))
    shared = {"class_weight": "balanced", "random_state": seed}
    last = {
        "linear-svm": LinearSVC(**shared),
        "rbf-svm": SVC(C=10, **shared),
        "boosted-trees": HistGradientBoostingClassifier(
            min_samples_leaf=int(np.clip(len(taught) // (5 * len(names)), 1, 20)), max_features=0.3, **shared
        ),
    }[method]
    unmixing = [PCA(_ICA_VARIANCE), FastICA(random_state=seed)] if ica else []
    pipeline = make_pipeline(StandardScaler(), *unmixing, last)
    with warnings.catch_warnings():
        # Features that are nearly Gaussian give ICA no one answer, and any of its rotations serves.
        warnings.simplefilter("ignore", ConvergenceWarning)
        pipeline.fit(hit_features(taught.volts), taught.zone_index)
    return Classifier(lambda volts: pipeline.predict(hit_features(volts)))


def _network(
    design: Design, taught: Recordings, names: tuple[str, ...], window: Window, effort: float, rng: Rng
) -> Classifier:
    """A network hears only the shape of a signal, so it leaves out channels that hold a steady level."""
    live = np.ptp(taught.volts, axis=2).any(axis=0)
    require(live.any(), "every channel is flat, so a network has nothing to hear; choose another method")
    window = replace(window, channels=tuple(np.array(window.channels)[live].tolist()))
    kinds = tuple(Kind(name, bool(taught.is_noise[taught.kind == name].any())) for name in names)
    learner, volts = KindLearner(design, window, kinds, effort), taught.volts[:, live]
    network = learner.learn(
        replace(taught, volts=volts - volts.mean(axis=2, keepdims=True)), rng, lambda _: None
    )
    return Classifier(
        lambda volts: trainer.hit_scores(network, volts[:, live], learner.settings).argmax(axis=1),
        (network, learner.settings),
    )
