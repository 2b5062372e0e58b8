"""Whether a sensor layout can tell the zones apart, from the drawing alone.

A quick solve with long flexural waves gives each point's echo pattern. Points whose patterns look alike
will be confused by any method, however it is trained.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import fft

from edge import geometry
from edge.geometry import Point
from edge.plate import Edges
from edge.schema import require
from edge.site import Site
from zone_training.waves.job import WORKERS
from zone_training.waves.mesh import Mesh, Probes
from zone_training.waves.solver import (
    PULSE_HALF_SAMPLES,
    SAMPLES_PER_CYCLE,
    Solver,
    cores,
    pulse,
    run_samples,
)
from zone_training.waves.sources import scatter_points
from zone_training.waves.specimen import Specimen
from zone_training.waves.structure import Structure

SEARCH_TRIALS = 25
_ELEMENTS, _LOWERING = 650, 0.93
_POINTS = 9000
_SOURCES, _BLOCK_SOURCES = 1500, 64
# How sharply a better match wins. It stands for noise, and for all that the drawing leaves out.
_SHARPNESS = 50.0
_WORST_MIX_UP = 0.25  # between two zones, of their hits
_WORST_ACCURACY = 0.6
_EDGE_CLEARANCE = 0.06  # of the shorter side


@dataclass(frozen=True, eq=False)
class Verdict:
    xy_mm: np.ndarray  # trial sources
    wrong_share: np.ndarray  # for each, the chance of another zone
    confusion: np.ndarray  # true zones × found zones; each row sums to 1
    zones: tuple[str, ...]

    @property
    def score(self) -> float:
        """Compares layouts of one plate. It is no forecast of a trained model's accuracy."""
        return float(1 - self.wrong_share.mean())

    def mix_ups(self, least: float) -> list[tuple[str, str, float]]:
        """Pairs of zones, worst first, with the share of their hits that each gives to the other."""
        mutual = (self.confusion + self.confusion.T) / 2
        pairs = zip(*np.nonzero(np.triu(mutual, 1) >= least), strict=True)
        return sorted(
            ((self.zones[a], self.zones[b], float(mutual[a, b])) for a, b in pairs), key=lambda pair: -pair[2]
        )

    def fault(self) -> str | None:
        if pairs := self.mix_ups(_WORST_MIX_UP):
            names = ", ".join(f"'{first}' from '{second}'" for first, second, _ in pairs[:6])
            return (
                f"this sensor layout cannot tell zone {names}: their sources sound the same, "
                "as mirrored ones do to a sensor on a symmetry axis"
            )
        if self.score < _WORST_ACCURACY:
            return f"this sensor layout hears too few echoes, and misplaces {1 - self.score:.0%} of sources"
        return None


class LayoutStudy:
    def __init__(self, site: Site) -> None:
        self._site, self._specimen = site, Specimen.as_drawn(site)
        self._highest_mhz = site.acquisition.band_hz[1] / 1e6
        # Continuing edges add a border to the mesh, which should not cost the plate its detail.
        bare = replace(self._specimen, site=replace(site, plate=replace(site.plate, edges=Edges())))
        while (excess := Mesh(bare, "antisymmetric", self._highest_mhz).elements / _ELEMENTS) > 1:
            # Elements go with at most the frequency's square, so these steps cannot pass the first that fits.
            self._highest_mhz *= _LOWERING ** max(1, int(math.log(excess, _LOWERING**-3)))
        self._mesh = Mesh(self._specimen, "antisymmetric", self._highest_mhz, mindlin=True)
        self._sample_us = 1 / (SAMPLES_PER_CYCLE * self._highest_mhz)
        self._solver = Solver(Structure(self._mesh), self._sample_us)
        rng = np.random.default_rng(0)
        sources = scatter_points(site, 4 * _SOURCES, rng)
        sources = rng.permutation(sources[site.zone_index(sources) >= 0])[:_SOURCES]
        require(len(sources), "the site's zones cover almost none of the free plate; draw them larger, in mm")
        self._xy_mm = np.vstack([sources, scatter_points(site, _POINTS, rng)])
        self._sources = len(sources)
        self._reader = self._solver.reader(self._mesh.probe_matrix(Probes.normal_forces(self._xy_mm)))
        self._zones = tuple(site.zone_outlines_mm)
        self._member = (site.zone_index(self._xy_mm)[:, None] == np.arange(len(self._zones))).astype(
            np.float32
        )
        # sources × points: how alike they sound to all sensors but the last, which is the one that moves.
        self._likeness = torch.zeros(self._sources, len(self._xy_mm) - self._sources)
        for sensor_mm in self._specimen.sensors_mm[:-1]:
            for rows, likeness in self._likeness_at(sensor_mm):
                self._likeness[rows] += likeness

    def judge(self, last_sensor_mm: Point | None = None) -> Verdict:
        """The drawn layout, or that with its last sensor elsewhere."""
        sensors_mm = self._specimen.sensors_mm
        truth, member = self._member[: self._sources], torch.from_numpy(self._member[self._sources :])
        found, sharpness = np.empty_like(truth), _SHARPNESS / math.sqrt(len(sensors_mm))
        for rows, likeness in self._likeness_at(last_sensor_mm or sensors_mm[-1]):
            found[rows] = (likeness.add_(self._likeness[rows]).mul_(sharpness).softmax(1) @ member).numpy()
        confusion = truth.T @ found / np.maximum(truth.sum(axis=0), 1)[:, None]
        return Verdict(self._xy_mm[: self._sources], 1 - (truth * found).sum(axis=1), confusion, self._zones)

    def best_position(self, drawn: Verdict, advance: Callable[[], object]) -> tuple[Point, Verdict]:
        """Where the last sensor does best while the others stay."""
        size_mm = np.array(self._site.plate.size_mm)
        clearance_mm = _EDGE_CLEARANCE * size_mm.min()
        # An additive sequence spreads trials evenly without landing on the plate's axes.
        spread = (0.1 + np.arange(4 * SEARCH_TRIALS + 4)[:, None] * np.array([0.754878, 0.569840])) % 1
        trials = np.rint(clearance_mm + (1 - np.cos(np.pi * spread)) / 2 * (size_mm - 2 * clearance_mm))
        free = self._site.on_plate(trials)
        for part in self._site.fittings:
            free &= ~geometry.contains(part.outline_mm, trials)
        results = [(self._specimen.sensors_mm[-1], drawn)]
        positions = list(map(tuple, trials[free][:SEARCH_TRIALS].tolist()))
        with ThreadPoolExecutor(min(WORKERS, cores())) as pool:
            for result in zip(positions, pool.map(self.judge, positions), strict=True):
                results.append(result)
                advance()
        return max(results, key=lambda result: result[1].score)

    def _likeness_at(self, sensor_mm: Point) -> Iterator[tuple[slice, torch.Tensor]]:
        """Some sources × all points at a time, few enough to stay in the CPU's cache."""
        sources, points = self._pattern(sensor_mm).tensor_split([self._sources])
        # In real numbers, since PyTorch is slow to take a complex number's size.
        alike, turned = (torch.view_as_real(each).flatten(1) for each in (sources, 1j * sources))
        across = torch.view_as_real(points).flatten(1).T.contiguous()
        for start in range(0, self._sources, _BLOCK_SOURCES):
            rows = slice(start, start + _BLOCK_SOURCES)
            real, imaginary = alike[rows] @ across, turned[rows] @ across
            yield rows, real.square_().addcmul_(imaginary, imaginary).sqrt_()

    def _pattern(self, sensor_mm: Point) -> torch.Tensor:
        """points × frequencies: each point's flattened spectrum, timed from its first arrival."""
        diagonal_mm = math.hypot(*self._site.plate.size_mm)
        omega = 2 * np.pi * self._highest_mhz * np.array([0.55, 0.65])
        slowness_us_mm = float(np.diff(self._mesh.section.wavenumbers(omega))[0] / np.diff(omega)[0])
        settings = self._site.acquisition
        record_us = 1e6 * (settings.samples - settings.pretrigger) / settings.sample_rate_hz
        # A record holds the same echoes at any frequency; these long waves only take longer to bring them.
        heard_mm = min(record_us * self._specimen.shear_speed_mm_us * 0.9, 2.5 * diagonal_mm)
        samples = run_samples((diagonal_mm + heard_mm) * slowness_us_mm, self._sample_us)
        load = self._mesh.probe_matrix(Probes.normal_forces(np.array([sensor_mm])))
        records = (
            torch.stack(
                [self._reader @ now.view(-1) for now in self._solver.run(load, pulse(samples)[None])], 1
            )
            .cpu()
            .numpy()
        )
        first_us = np.linalg.norm(self._xy_mm - sensor_mm, axis=1, keepdims=True) * slowness_us_mm
        since_us = (np.arange(samples) - PULSE_HALF_SAMPLES) * self._sample_us - first_us
        records = records * np.clip(1 - since_us / (heard_mm * slowness_us_mm), 0, 1)
        frequency_mhz = fft.rfftfreq(samples, self._sample_us)
        band = (frequency_mhz > 0.25 * self._highest_mhz) & (frequency_mhz < self._highest_mhz)
        spectra = fft.rfft(records)[:, band] * np.exp(2j * np.pi * frequency_mhz[band] * first_us)
        spectra /= np.sqrt(np.mean(np.abs(spectra) ** 2, axis=0))
        spectra /= np.linalg.norm(spectra, axis=1, keepdims=True) + 1e-30
        return torch.from_numpy(np.ascontiguousarray(spectra, np.complex64))
