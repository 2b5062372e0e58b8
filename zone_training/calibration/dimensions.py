"""Fitting thickness, wave speed, edges and sensor positions with the mirror model."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from edge import geometry
from zone_training.calibration.comparison import Comparison
from zone_training.waves.mirrors import Dimensions, mirror_spectra
from zone_training.waves.specimen import Specimen

_GAUGE_RANGE = (1 / 1.5, 1.5)
_SEARCH_HITS = 28
_SEARCH_SHARE = 0.24  # of the band: waves long enough that a few mm of error do not matter
_REFINEMENTS = ((0.3, 50), (0.3, 40), (0.55, 50), (1.0, 50))  # share of the band, steps
_LABEL_ERROR_MM = 1.5
_MOST_CANDIDATES = 6000
ROUNDS = 2 + len(_REFINEMENTS)


@dataclass(frozen=True)
class Labels:
    """Where the calibration hits were made."""

    xy_mm: np.ndarray  # NaN for a hit with a zone alone
    zone_index: np.ndarray


def fit_dimensions(
    drawn: Specimen, comparison: Comparison, labels: Labels, advance: Callable[[], object]
) -> tuple[Specimen, np.ndarray]:
    """The plate that best explains the hits, and where each hit landed."""
    search = _Search(comparison, labels)
    sensors = range(len(drawn.sensors_mm))
    comparison.focus(_SEARCH_SHARE * comparison.band_mhz[1])
    # A thicker plate and a shifted sensor can stand in for each other, so they are searched together.
    # Unplaced hits make each trial dear, and take up part of a sensor's error themselves.
    pitch_mm, reach, gauges = (9.0, 1, 13) if search.has_unplaced else (4.5, 3, 19)
    trials = [
        replace(drawn, thickness_mm=drawn.thickness_mm * f) for f in np.geomspace(*_GAUGE_RANGE, gauges)
    ]
    specimen = search.best(moved for trial in trials for moved in _moved(trial, 0, pitch_mm, reach))
    advance()
    for spread in (1.035, 1.02):
        trials = [replace(specimen, thickness_mm=specimen.thickness_mm * spread**n) for n in (-1, 0, 1)]
        pitch_mm /= 2
        specimen = search.best(moved for trial in trials for moved in _moved(trial, 0, pitch_mm, 1))
    for sensor in sensors[1:]:
        for pitch_mm, reach in ((4.5, 3), (2.0, 1)):
            specimen = search.best(_moved(specimen, sensor, pitch_mm, reach), [sensor])
    advance()
    for number, (share, steps) in enumerate(_REFINEMENTS):
        if number < 2:
            comparison.focus(_REFINEMENTS[0][0] * comparison.band_mhz[1])
            _, xy_mm, comparison.start_us.data = search.place(specimen, sensors, every=1)
            comparison.focus(comparison.band_mhz[1])
            comparison.adopt_level(_spectra(specimen, comparison, xy_mm, None))
        comparison.focus(share * comparison.band_mhz[1])
        specimen, xy_mm = _refine(drawn, specimen, comparison, xy_mm, labels, steps)
        advance()
    return specimen, xy_mm.numpy().astype(float)


def _moved(specimen: Specimen, sensor: int, pitch_mm: float, reach: int) -> Iterable[Specimen]:
    offsets = np.arange(-reach, reach + 1) * pitch_mm
    left, bottom, right, top = specimen.bounds_mm
    for x in specimen.sensors_mm[sensor][0] + offsets:
        for y in specimen.sensors_mm[sensor][1] + offsets:
            if left <= x <= right and bottom <= y <= top:
                sensors = list(specimen.sensors_mm)
                sensors[sensor] = (float(x), float(y))
                yield replace(specimen, sensors_mm=tuple(sensors))


class _Search:
    def __init__(self, comparison: Comparison, labels: Labels) -> None:
        self._comparison, self._labels = comparison, labels
        self._placed = np.isfinite(labels.xy_mm).all(axis=1)
        self.has_unplaced = bool((~self._placed).any())

    def best(self, trials: Iterable[Specimen], sensors: Iterable[int] = (0,)) -> Specimen:
        every = math.ceil(self._placed.sum() / _SEARCH_HITS) or 1
        return max(trials, key=lambda trial: self.place(trial, sensors, every)[0])

    @torch.no_grad()
    def place(self, specimen: Specimen, sensors: Iterable[int], every: int) -> tuple[float, Tensor, Tensor]:
        """The mean match, and each hit's likeliest position and start times.

        It tries only one in `every` of the hits that have a position.
        """
        comparison, labels, sensors = self._comparison, self._labels, list(sensors)
        xy_mm = torch.tensor(labels.xy_mm, dtype=torch.float32)
        start_us, match = torch.zeros(len(xy_mm), len(sensors)), torch.zeros(len(xy_mm))
        groups = [(np.flatnonzero(self._placed)[::every], None)] if self._placed.any() else []
        if self.has_unplaced:
            grid = _candidate_grid(specimen, comparison)
            zone_index = specimen.site.zone_index(grid)
            for zone in np.unique(labels.zone_index[~self._placed]):
                rows = np.flatnonzero(~self._placed & (labels.zone_index == zone))
                groups.append((rows, grid[zone_index == zone]))
        for rows, candidates in groups:
            hits = torch.as_tensor(rows)
            points = xy_mm[hits] if candidates is None else torch.tensor(candidates, dtype=torch.float32)
            results = []
            for sensor in sensors:
                spectra = mirror_spectra(
                    specimen, points, comparison.frequency_mhz, comparison.duration_us, sensor
                )
                spectra = spectra.sum(0)[:, None] if candidates is None else spectra.sum(0)
                results.append(comparison.search(spectra, hits, sensor))
            matches, starts = (torch.stack(parts, -1) for parts in zip(*results, strict=True))
            match[hits], chosen = matches.mean(-1).max(1)
            start_us[hits] = starts[torch.arange(len(hits)), chosen]
            if candidates is not None:
                xy_mm[hits] = points[chosen]
        return float(match.mean()), xy_mm, start_us


def _candidate_grid(specimen: Specimen, comparison: Comparison) -> np.ndarray:
    width_mm, height_mm = specimen.site.plate.size_mm
    wavelength_mm = 0.6 * specimen.shear_speed_mm_us / float(comparison.frequency_mhz[-1])
    pitch_mm = max(wavelength_mm / 2.5, math.sqrt(width_mm * height_mm / _MOST_CANDIDATES))
    grid = geometry.grid_points(
        (width_mm, height_mm), math.ceil(width_mm / pitch_mm), math.ceil(height_mm / pitch_mm)
    )
    # A zone narrower than the grid still needs a candidate.
    return np.vstack(
        [grid, [np.mean(outline, axis=0) for outline in specimen.site.zone_outlines_mm.values()]]
    )


def _spectra(specimen: Specimen, comparison: Comparison, xy_mm: Tensor, size: Dimensions | None) -> Tensor:
    spectra = [
        mirror_spectra(specimen, xy_mm, comparison.frequency_mhz, comparison.duration_us, sensor, size).sum(0)
        for sensor in range(len(specimen.sensors_mm))
    ]
    return torch.stack(spectra, dim=1)


def _refine(
    drawn: Specimen, specimen: Specimen, comparison: Comparison, xy_mm: Tensor, labels: Labels, steps: int
) -> tuple[Specimen, Tensor]:
    size, drawing = Dimensions.of(specimen), Dimensions.of(drawn)
    xy_mm = xy_mm.clone()
    labelled_mm = torch.tensor(labels.xy_mm, dtype=torch.float32)
    stride_mm = 0.008 * specimen.shear_speed_mm_us / float(comparison.frequency_mhz[-1])
    step_sizes = [
        (size.thickness_mm, 0.015 * stride_mm * specimen.thickness_mm),
        (size.shear_speed_mm_us, 0.006 * stride_mm * specimen.shear_speed_mm_us),
        (size.bounds_mm, stride_mm),
        (size.sensors_mm, stride_mm),
        (size.faces_mm, 0.1),
        (xy_mm, stride_mm),
    ]
    groups = [{"params": [value.requires_grad_()], "lr": step} for value, step in step_sizes]
    optimizer = torch.optim.Adam(groups + comparison.parameter_groups(), betas=(0.8, 0.95))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, steps)
    for _ in range(steps):
        match = comparison.match(_spectra(specimen, comparison, xy_mm, size))
        # The labels and the drawing fix the plate's scale and origin, which the waves alone cannot.
        missed = (xy_mm - labelled_mm).nan_to_num() / _LABEL_ERROR_MM
        prior = 0.01 * missed.square().sum(1).log1p().mean()
        prior = prior + 5e-4 * (size.bounds_mm - drawing.bounds_mm).square().add(1).sqrt().sum()
        optimizer.zero_grad()
        (prior - match).backward()
        optimizer.step()
        schedule.step()
        with torch.no_grad():
            for points in (xy_mm, size.sensors_mm):
                points.clamp_(size.bounds_mm[:2], size.bounds_mm[2:])
    fitted = replace(
        specimen,
        thickness_mm=size.thickness_mm.item(),
        shear_speed_mm_us=size.shear_speed_mm_us.item(),
        bounds_mm=tuple(size.bounds_mm.tolist()),
        sensors_mm=tuple(map(tuple, size.sensors_mm.tolist())),
        faces_mm=tuple(size.faces_mm.abs().tolist()),
    )
    return fitted, xy_mm.detach()
