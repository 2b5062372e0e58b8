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
_SEARCH_HITS, _SEARCH_CANDIDATES = 28, 1000
_SEARCH_SHARE = 0.24  # of the band: waves long enough that a few mm of error do not matter
_REFINEMENTS = ((0.3, 50), (0.3, 40), (0.55, 50), (1.0, 50))  # share of the band, steps
_EARLY_SHARE = 0.65
_LABEL_ERROR_MM = 1.5
_MOST_CANDIDATES = 6000
ROUNDS = 2 + len(_REFINEMENTS)

_Group = tuple[Tensor, Tensor | None]  # some hits, and the points that they may lie at, if not known


@dataclass(frozen=True)
class Labels:
    """Where the calibration hits were made."""

    xy_mm: np.ndarray  # NaN for a hit with a zone alone
    zone_index: np.ndarray


def fit_dimensions(
    drawn: Specimen, comparison: Comparison, labels: Labels, advance: Callable[[], object]
) -> tuple[Specimen, np.ndarray]:
    """The plate that best explains the hits, and where each hit landed."""
    sensors = range(len(drawn.sensors_mm))
    comparison.focus(_SEARCH_SHARE * comparison.band_mhz[1])
    grid_mm = _candidate_grid(drawn, comparison)
    search = _Search(comparison, labels, grid_mm, drawn.site.zone_index(grid_mm))
    # A thicker plate and a shifted sensor can stand in for each other, so they are searched together.
    pitch_mm, reach = 4.5, 3
    trials = [replace(drawn, thickness_mm=drawn.thickness_mm * f) for f in np.geomspace(*_GAUGE_RANGE, 19)]
    if search.needs_unplaced:
        # Each trial is dearer and the peak is sharper: settle the gauge roughly, then look closely.
        rough = trials.index(search.best(trials))
        pitch_mm, trials = 3.5, trials[max(0, rough - 3) : rough + 4]
    specimen = search.best(moved for trial in trials for moved in _moved(trial, 0, pitch_mm, reach))
    advance()
    for spread in (1.035, 1.02):
        trials = [replace(specimen, thickness_mm=specimen.thickness_mm * spread**n) for n in (-1, 0, 1)]
        pitch_mm /= 2
        specimen = search.best(moved for trial in trials for moved in _moved(trial, 0, pitch_mm, 1))
    for sensor in sensors[1:]:
        for pitch_mm, reach in ((3.5 if search.needs_unplaced else 4.5, 3), (2.0, 1)):
            specimen = search.best(_moved(specimen, sensor, pitch_mm, reach), sensor)
    advance()
    for number, (share, steps) in enumerate(_REFINEMENTS):
        if number < 2:
            comparison.focus(_REFINEMENTS[0][0] * comparison.band_mhz[1])
            xy_mm, comparison.start_us.data = search.place(specimen)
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
    def __init__(
        self, comparison: Comparison, labels: Labels, candidates_mm: np.ndarray, candidate_zones: np.ndarray
    ) -> None:
        self._comparison, self._xy_mm = comparison, torch.tensor(labels.xy_mm, dtype=torch.float32)
        is_placed = np.isfinite(labels.xy_mm).all(axis=1)
        placed = torch.as_tensor(np.flatnonzero(is_placed))
        by_zone: list[_Group] = [
            (
                torch.as_tensor(np.flatnonzero(~is_placed & (labels.zone_index == zone))),
                torch.tensor(candidates_mm[candidate_zones == zone], dtype=torch.float32),
            )
            for zone in np.unique(labels.zone_index[~is_placed])
        ]
        self.needs_unplaced = bool(by_zone) and len(placed) < _SEARCH_HITS / 4
        self._all = [(placed, None), *by_zone] if len(placed) else by_zone
        # Hundreds of plates are tried, so each on a sample of the hits.
        if self.needs_unplaced:
            every = math.ceil(
                sum(len(points) for _, points in by_zone if points is not None) / _SEARCH_CANDIDATES
            )
            self._sample = [
                (hits[:_SEARCH_HITS], points)
                for hits, points in by_zone[:: min(every, max(1, len(by_zone) // 2))]
            ]
        else:
            self._sample = [(placed[:: math.ceil(len(placed) / _SEARCH_HITS)], None)]

    def best(self, trials: Iterable[Specimen], sensor: int = 0) -> Specimen:
        return max(trials, key=lambda trial: self._match(trial, [sensor], self._sample)[0])

    def place(self, specimen: Specimen) -> tuple[Tensor, Tensor]:
        """Each hit's likeliest position, and its records' start times."""
        return self._match(specimen, list(range(len(specimen.sensors_mm))), self._all)[1:]

    @torch.no_grad()
    def _match(
        self, specimen: Specimen, sensors: list[int], groups: list[_Group]
    ) -> tuple[float, Tensor, Tensor]:
        comparison, xy_mm = self._comparison, self._xy_mm.clone()
        start_us, total = torch.zeros(len(xy_mm), len(sensors)), 0.0
        for hits, candidates in groups:
            points = xy_mm[hits] if candidates is None else candidates
            # Among many candidates some match a long record by chance; the early echoes are surer.
            duration_us = comparison.duration_us * (1 if candidates is None else _EARLY_SHARE)
            results = []
            for sensor in sensors:
                parts = points.split(48)  # small enough to stay in the CPU's cache
                spectra = torch.cat(
                    [
                        mirror_spectra(specimen, part, comparison.frequency_mhz, duration_us, sensor).sum(0)
                        for part in parts
                    ]
                )
                spectra = (
                    spectra[:, None] if candidates is None else comparison.faded(spectra, 2.5 / duration_us)
                )
                results.append(comparison.search(spectra, hits, sensor))
            matches, starts = (torch.stack(each, -1) for each in zip(*results, strict=True))
            best, chosen = matches.mean(-1).max(1)
            total += float(best.sum())
            start_us[hits] = starts[torch.arange(len(hits)), chosen]
            if candidates is not None:
                xy_mm[hits] = points[chosen]
        return total, xy_mm, start_us


def _candidate_grid(specimen: Specimen, comparison: Comparison) -> np.ndarray:
    width_mm, height_mm = specimen.site.plate.size_mm
    wavelength_mm = 0.6 * specimen.shear_speed_mm_us / float(comparison.frequency_mhz[-1])
    pitch_mm = max(wavelength_mm / 2.5, math.sqrt(width_mm * height_mm / _MOST_CANDIDATES))
    grid = geometry.grid_points(
        (width_mm, height_mm), math.ceil(width_mm / pitch_mm), math.ceil(height_mm / pitch_mm)
    )
    # A zone narrower than the grid still needs a candidate.
    return np.vstack([grid, specimen.site.zone_middles_mm])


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
