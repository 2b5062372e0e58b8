"""Pictures of a plate: where a layout confuses zones, and where a model errs."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

from edge.geometry import Point
from edge.site import Site
from firmware_bridge.files import write_whole
from zone_training.layout import Verdict

_CELLS_ACROSS = 12


def save_layouts(path: Path, site: Site, layouts: list[tuple[str, tuple[Point, ...], Verdict]]) -> None:
    figure, panels = new_figure(site, len(layouts))
    for axes, (title, sensors_mm, verdict) in zip(panels, layouts, strict=True):
        dots = axes.scatter(
            verdict.xy_mm[:, 0],
            verdict.xy_mm[:, 1],
            c=100 * verdict.wrong_share,
            s=34,
            cmap="OrRd",
            vmin=0,
            vmax=60,
        )
        draw_site(axes, site, f"{title}: score {verdict.score:.0%}", sensors_mm)
    figure.colorbar(dots, ax=panels, label="Chance of a wrong zone (%)")
    save(path, figure)


def save_fit(
    path: Path, site: Site, xy_mm: np.ndarray, found_mm: np.ndarray, strength: np.ndarray | None
) -> None:
    figure, panels = new_figure(site, 1 if strength is None else 2)
    draw_errors(panels[0], site, "Simulated hits", xy_mm, found_mm)
    if strength is not None:
        extent = (0, site.plate.size_mm[0], 0, site.plate.size_mm[1])
        picture = panels[1].imshow(strength, "Purples", vmin=0, vmax=0.25, origin="lower", extent=extent)
        draw_site(panels[1], site, "Found on the plate, but not on the drawing")
        figure.colorbar(picture, label="Added mass, damping or support")
    save(path, figure)


def new_figure(site: Site, panels: int) -> tuple[Figure, list[Axes]]:
    width_mm, height_mm = site.plate.size_mm
    figure = Figure((5.6 * panels, np.clip(4.4 * height_mm / width_mm, 1.5, 8) + 0.7), layout="constrained")
    return figure, list(figure.subplots(1, panels, squeeze=False)[0])


def draw_errors(
    axes: Axes, site: Site, title: str, xy_mm: np.ndarray, found_mm: np.ndarray, across: int = _CELLS_ACROSS
) -> None:
    error_mm = np.linalg.norm(found_mm - xy_mm, axis=1)
    width_mm, height_mm = site.plate.size_mm
    cells = axes.hexbin(
        xy_mm[:, 0],
        xy_mm[:, 1],
        C=error_mm,
        reduce_C_function=np.median,
        gridsize=(across, max(1, round(across * height_mm / width_mm / 1.73))),
        extent=(0, width_mm, 0, height_mm),
        cmap="OrRd",
        vmin=0,
        vmax=4 * np.median(error_mm),
    )
    draw_site(axes, site, title)
    axes.figure.colorbar(cells, ax=axes, label="Median error (mm)")


def draw_site(axes: Axes, site: Site, title: str, sensors_mm: tuple[Point, ...] | None = None) -> None:
    for name, outline in site.zone_outlines_mm.items():
        axes.add_patch(Polygon(outline, fill=False, edgecolor="0.25"))
        x, y = np.mean(outline, axis=0)
        axes.text(x, y, name, ha="center", va="center", fontsize=12, parse_math=False)
    for parts, shade in ((site.holes, "white"), (site.fittings, "0.6")):
        for part in parts:
            axes.add_patch(Polygon(part.outline_mm, facecolor=shade, edgecolor="0.25"))
    sensors = np.array(sensors_mm or [sensor.position_mm for sensor in site.sensors])
    axes.plot(*sensors.T, "^", color="tab:blue", markersize=11, markeredgecolor="white", clip_on=False)
    width_mm, height_mm = site.plate.size_mm
    axes.set(
        xlim=(0, width_mm), ylim=(0, height_mm), aspect="equal", xlabel="x (mm)", ylabel="y (mm)", title=title
    )


def save(path: Path, figure: Figure) -> None:
    with write_whole(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=100)
