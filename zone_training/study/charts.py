"""The report's charts, each as SVG."""

import io
import math
import warnings
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from edge import bands
from edge.conversion import Window
from zone_training.augment import Rng
from zone_training.cache import Arrays
from zone_training.recordings import Recordings
from zone_training.study.task import MEASURES, Result

_COLOURS = ("#0072b2", "#d55e00")  # without and with transfer; training and validation
_WIDTH_INCHES, _COLUMNS = 11, 5
_MOST_NAMED_CLASSES = 12
_MOST_EMBEDDED = 450  # of each source
# Users' names are text: never mathematics, and drawn by the browser, which has a font for every script.
_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "aezone",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_Arguments = ParamSpec("_Arguments")


def _as_svg(draw: Callable[_Arguments, Figure]) -> Callable[_Arguments, bytes]:
    @wraps(draw)
    def drawn(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> bytes:
        output = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing")
            draw(*arguments, **named).savefig(output, format="svg", metadata={"Date": None})
        return output.getvalue()

    return drawn


@_as_svg
def box_plots(results: list[Result]) -> Figure:
    figure = Figure((_WIDTH_INCHES, 0.9 + 0.27 * len(results)), layout="constrained")
    panels, percent = (
        figure.subplots(1, len(MEASURES), sharey=True),
        [100 * each.measures() for each in results],
    )
    for column, (name, axes) in enumerate(zip(MEASURES, panels, strict=True)):
        for row, result in enumerate(results):
            colour = _COLOURS[bool(result.variant)]
            axes.boxplot(
                percent[row][:, column],
                positions=[row],
                widths=0.6,
                orientation="horizontal",
                patch_artist=True,
                boxprops={"facecolor": colour + "55", "edgecolor": colour},
                medianprops={"color": colour, "linewidth": 2.5},
                flierprops={"markersize": 3},
            )
        axes.set(title=f"{name.capitalize()}, %", ylim=(len(results) - 0.4, -0.6))
        axes.grid(axis="x", alpha=0.3)
    panels[0].set_yticks(range(len(results)), [result.title for result in results])
    return figure


@_as_svg
def loss_curves(results: list[Result]) -> Figure:
    figure, panels = _small_multiples(results, 1.9)
    for result, axes in zip(results, panels, strict=True):
        epochs = max(len(fold.losses) for fold in result.folds)
        # A fold that has stopped keeps its last value, or the mean would jump wherever one stops.
        losses = np.array(
            [np.pad(each.losses, ((0, epochs - len(each.losses)), (0, 0)), "edge") for each in result.folds]
        )
        numbers = np.arange(1, epochs + 1)
        for column, name in enumerate(("training", "validation")):
            part, colour = losses[..., column], _COLOURS[column]
            axes.fill_between(
                numbers, part.min(axis=0), part.max(axis=0), color=colour, alpha=0.2, linewidth=0
            )
            axes.plot(numbers, part.mean(axis=0), color=colour, linewidth=1.2, label=name)
        axes.set_ylim(bottom=0)
    panels[0].legend(frameon=False)
    figure.supxlabel("Epoch")
    figure.supylabel("Cross-entropy")
    return figure


@_as_svg
def confusion_matrices(results: list[Result], classes: tuple[str, ...]) -> Figure:
    names = [_short(name) for name in classes]
    longest = max(map(len, names))
    figure, panels = _small_multiples(results, 2.3 + 0.04 * longest)
    for result, axes in zip(results, panels, strict=True):
        counts = result.confusion(len(classes))
        share = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        axes.imshow(share, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        every = math.ceil(len(classes) / _MOST_NAMED_CLASSES)
        axes.set_xticks(
            range(0, len(classes), every), names[::every], fontsize=7, rotation=90 * (longest > 2)
        )
        axes.set_yticks(range(0, len(classes), every), names[::every], fontsize=7)
        for row, column in np.argwhere(counts) if every == 1 else ():
            colour = "white" if share[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", size=6.5, color=colour)
    figure.supxlabel("Named")
    figure.supylabel("True")
    return figure


def embedding(given: Recordings, simulated: Recordings, window: Window, rng: Rng) -> Arrays:
    """A t-SNE of the hits' band envelopes, which no network under study has shaped."""
    parts = [each[rng.permutation(len(each))[:_MOST_EMBEDDED]] for each in (given, simulated)]
    values = np.concatenate([bands.envelopes(part.volts, window).reshape(len(part), -1) for part in parts])
    seed = int(rng.integers(1 << 31))
    reduced = PCA(min(30, *values.shape), random_state=seed).fit_transform(values)
    return {
        "xy": TSNE(perplexity=min(30, (len(values) - 1) / 3), random_state=seed).fit_transform(reduced),
        "zone_index": np.concatenate([part.zone_index for part in parts]),
        "simulated": np.arange(len(values)) >= len(parts[0]),
    }


@_as_svg
def tsne(points: Arrays, zones: tuple[str, ...], same_zones: bool) -> Figure:
    figure = Figure((_WIDTH_INCHES, 6), layout="constrained")
    axes, simulated = figure.subplots(), points["simulated"]
    palette = matplotlib.colormaps["tab10" if len(zones) <= 10 else "tab20"]
    colours = palette(points["zone_index"] % palette.N)
    (x, y), given = points["xy"].T, ~simulated
    axes.scatter(
        x[simulated], y[simulated], 22, colours[simulated] if same_zones else "grey", marker="+", alpha=0.6
    )
    axes.scatter(x[given], y[given], 34, colours[given], edgecolors="black", linewidths=0.5)
    keys: list[tuple[str, str, ColorType]] = [("--hits", "o", "grey"), ("pre-training", "+", "grey")]
    if len(zones) <= palette.N:
        keys += [(f"zone {_short(name)}", "s", palette(number)) for number, name in enumerate(zones)]
    for label, marker, colour in keys:
        axes.plot([], [], marker, color=colour, label=label)
    figure.legend(loc="outside right upper", frameon=False)
    axes.set(xticks=[], yticks=[])
    return figure


def _small_multiples(results: list[Result], row_inches: float) -> tuple[Figure, list[Axes]]:
    columns = _COLUMNS if len(results) > 8 else 4
    rows = math.ceil(len(results) / columns)
    figure = Figure((_WIDTH_INCHES, 0.4 + row_inches * rows), layout="constrained")
    return figure, [
        figure.add_subplot(rows, columns, number, title=result.title)
        for number, result in enumerate(results, 1)
    ]


def _short(name: str) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= 14 else name[:13] + "…"
