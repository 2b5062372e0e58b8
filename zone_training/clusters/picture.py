"""The clusters, the evidence for their number, and their typical waveforms."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from firmware_bridge.hits import Hits
from zone_training.clusters.density_peaks import Peaks
from zone_training.hit_tool.pictures import draw_waveform, plain_style, save, time_label

Evidence = Peaks | dict[int, float]  # the latter: silhouettes, by number of clusters

MOST_DRAWN = 20
_MOST_POINTS = 10_000
_COLOURS = colormaps["tab20"](np.r_[0:20:2, 1:20:2])


def save_clusters(
    path: Path,
    hits: Hits,
    points: np.ndarray,
    clusters: np.ndarray,
    typical: list[np.ndarray],
    evidence: Evidence,
) -> None:
    typical = typical[:MOST_DRAWN]
    colours = _COLOURS[clusters % len(_COLOURS)]
    shown = np.random.default_rng(0).permutation(len(points))[:_MOST_POINTS]
    dots = {"c": colours[shown], "s": 14 if len(points) < 1000 else 3, "linewidths": 0}
    with plain_style():
        figure = Figure((12, 4.2 + 1.4 * len(typical)), layout="constrained")
        top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(4, 0.2 + 1.4 * len(typical)))[
            :, 0
        ]
        *maps, reason = top.subplots(1, 3)
        for axes, other in zip(maps, (1, min(2, points.shape[1] - 1)), strict=True):
            axes.scatter(points[shown, 0], points[shown, other], **dots)
            axes.set(xlabel="Axis 1", ylabel=f"Axis {other + 1}", title="Hits by spectrum and envelope")
            _number(axes, [points[rows[0], [0, other]] for rows in typical])
        if isinstance(evidence, Peaks):
            reason.scatter(evidence.log_density[shown], evidence.distance[shown], **dots)
            reason.set(xlabel="Log density", ylabel="Distance to a denser hit", title="Decision graph")
            centres = sorted(evidence.centres[: clusters.max() + 1], key=clusters.__getitem__)[:MOST_DRAWN]
            _number(reason, [np.array([evidence.log_density[at], evidence.distance[at]]) for at in centres])
        else:
            reason.plot(list(evidence), list(evidence.values()), "o-")
            reason.set(xlabel="Clusters", ylabel="Silhouette", title="Higher is more distinct")
        panels = bottom.subplots(len(typical), 3, squeeze=False, sharex=True)
        for number, (row_of_axes, rows) in enumerate(zip(panels, typical, strict=True)):
            for axes, row in zip(row_of_axes, np.resize(rows, 3), strict=True):
                draw_waveform(axes, hits[row : row + 1], _COLOURS[number])
                axes.set_title(f"hit {row + 1}", loc="right")
            title = f"Cluster {number + 1}: {(clusters == number).sum():,} hits"
            row_of_axes[0].set_title(title, loc="left", fontweight="bold")
        for axes in panels[-1]:
            axes.set_xlabel(time_label(hits))
        save(path, figure)


def _number(axes: Axes, places: list[np.ndarray]) -> None:
    for number, (x, y) in enumerate(places):
        axes.plot(x, y, "o", markersize=14, markerfacecolor="white", markeredgecolor=_COLOURS[number])
        axes.text(x, y, str(number + 1), ha="center", va="center")
