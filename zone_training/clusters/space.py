"""Each hit as a point, so that hits from like sources lie close."""

import numpy as np

from firmware_bridge.hits import Hits
from zone_training.hit_tool import measures

_DIMENSIONS = 5
_SPARE_DIMENSIONS = 2
_ENVELOPE_WEIGHT = 0.5  # the envelope also changes with the source's place
FEWEST_OF_A_KIND = 3


def describe(hits: Hits) -> np.ndarray:
    """The loudest channel's spectrum and envelope. Loudness says little of the kind, and is left out."""
    band, parts = measures.signal_band(hits), []
    for batch in measures.batches(hits):
        power = measures.coarse_spectrograms(measures.loudest(batch), band)
        parts.append(np.hstack([np.log(power.sum(axis=1)), _ENVELOPE_WEIGHT * np.log(power.sum(axis=2))]))
    return np.concatenate(parts).astype(float)


def steering_kinds(kinds: np.ndarray | None) -> list[str]:
    """The kinds with enough hits for LDA; none unless there are two."""
    names, counts = np.unique([] if kinds is None else kinds[kinds != ""], return_counts=True)
    enough = names[counts >= FEWEST_OF_A_KIND].tolist()
    return enough if len(enough) > 1 else []


def reduce(descriptions: np.ndarray, kinds: np.ndarray | None) -> np.ndarray:
    """The leading principal axes; or with known kinds, those that part them best, and two for new kinds."""
    if not (names := steering_kinds(kinds)) or kinds is None:
        return _principal(descriptions, _DIMENSIONS)
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    known = np.isin(kinds, names)
    lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.1).fit(descriptions[known], kinds[known])
    axes = lda.scalings_[:, : min(len(names) - 1, _DIMENSIONS)]
    parting = (descriptions - descriptions.mean(axis=0)) @ axes
    unexplained = descriptions - parting @ np.linalg.lstsq(parting, descriptions, rcond=None)[0]
    points = np.concatenate([parting, _principal(unexplained, _SPARE_DIMENSIONS)], axis=1)
    # In units of the scatter within a kind, so that an axis weighs by how well it parts kinds.
    within = np.concatenate([points[kinds == name] - points[kinds == name].mean(axis=0) for name in names])
    return points / np.maximum(within.std(axis=0), 0.02 * points.std(axis=0) + 1e-12)


def _principal(values: np.ndarray, count: int) -> np.ndarray:
    """Not by scikit-learn, which takes longer to load than a small set takes to cluster."""
    centred = values - values.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :count]
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])  # the same on any machine
    return centred @ (axes * signs)
