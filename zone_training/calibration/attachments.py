"""Finding what the drawing omits (rivets, clamps, pads) by full-waveform inversion with the solver.

One run from a sensor gives every calibration hit. One more, driven backwards by the mismatch, gives the
gradient for a map of added mass, damping and support over the whole plate. Only A0 is used.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from zone_training.calibration.comparison import Comparison
from zone_training.waves.mesh import Mesh, Probes
from zone_training.waves.mirrors import face_average
from zone_training.waves.section import Z
from zone_training.waves.solver import PULSE_HALF_SAMPLES, SAMPLES_PER_CYCLE, Solver, pulse, run_samples
from zone_training.waves.specimen import Specimen
from zone_training.waves.structure import Structure

STAGES = ((0.22, 22), (0.4, 10))  # share of the band, trials
_SPARSITY = 0.012  # the cost of a unit at one grid point, against one position's perfect match
_FIRST_STEP = 0.1
_NUDGES_MM = 0.2 * np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
_LIMIT = 30.0
_MOST_FIELD_VALUES = 1e8  # a run's snapshots; a larger plate is matched at lower frequencies


@dataclass(frozen=True)
class _Trial:
    cost: float
    match: float
    maps: np.ndarray


class _OutOfTrials(Exception):
    pass


class Inversion:
    """`specimen` and `xy_mm`, where the hits landed, improve with each descent."""

    def __init__(self, specimen: Specimen, comparison: Comparison, xy_mm: np.ndarray, positions: int) -> None:
        self.specimen, self.xy_mm = specimen, xy_mm
        self._comparison = comparison
        self._sparsity = _SPARSITY / positions / len(specimen.sensors_mm)
        omega = 2 * math.pi * self._affordable(0.2 * comparison.band_mhz[1])
        # In these units the three maps disturb a wave about equally.
        self.units = np.array([1, omega, omega**2])[:, None, None]
        pitch_mm = (
            2 * math.pi / self._mesh(specimen, omega / 2 / math.pi).section.shortest_wavenumber(omega) / 3
        )
        columns, rows = (math.ceil(side_mm / pitch_mm) + 1 for side_mm in specimen.site.plate.size_mm)
        self._maps = np.zeros((3, rows, columns))
        self._warp = torch.zeros(2, requires_grad=True)  # log wave speed, log thickness

    def descend(self, share: float, trials: int, advance: Callable[[], object]) -> float:
        """Improve the map, up to a share of the band. Returns the match of the best trial."""
        highest_mhz = self._affordable(share * self._comparison.band_mhz[1])
        self._comparison.focus(highest_mhz)
        done: list[_Trial] = []
        scale = 0.0

        def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal scale
            if len(done) == trials:
                raise _OutOfTrials
            maps = values.reshape(self._maps.shape).copy()
            match, gradient = self._evaluate(maps, highest_mhz, 8 if done else 30)
            done.append(_Trial(self._sparsity * np.log1p(maps).sum() - match, match, maps))
            advance()
            scale = scale or _FIRST_STEP / (
                np.abs(gradient).max() + 1e-12
            )  # L-BFGS first steps by the gradient
            return scale * done[-1].cost, scale * (self._sparsity / (1 + maps) - gradient).ravel()

        with suppress(_OutOfTrials):
            optimize.minimize(
                cost, self._maps.ravel(), jac=True, method="L-BFGS-B", bounds=optimize.Bounds(0, _LIMIT)
            )
        best = min(done, key=lambda trial: trial.cost)
        self._maps = best.maps
        speed, thickness = self._warp.detach().exp().tolist()
        self._warp.data.zero_()
        self.specimen = replace(
            self.specimen,
            shear_speed_mm_us=self.specimen.shear_speed_mm_us * speed,
            thickness_mm=self.specimen.thickness_mm * thickness,
            attachments=self._maps * self.units,
        )
        return best.match

    @staticmethod
    def _mesh(specimen: Specimen, highest_mhz: float) -> Mesh:
        return Mesh(specimen, "antisymmetric", highest_mhz, mindlin=True)

    def _affordable(self, highest_mhz: float) -> float:
        def values(mhz: float) -> float:
            samples = self._comparison.duration_us * SAMPLES_PER_CYCLE * mhz
            return 16 * self._mesh(self.specimen, mhz).elements * samples * len(self.specimen.sensors_mm)

        while values(highest_mhz) > _MOST_FIELD_VALUES and highest_mhz > 1.5 * self._comparison.band_mhz[0]:
            highest_mhz *= 0.9
        return highest_mhz

    def _evaluate(self, maps: np.ndarray, highest_mhz: float, steps: int) -> tuple[float, np.ndarray]:
        """The match, and its gradient for each map."""
        mesh = self._mesh(replace(self.specimen, attachments=maps * self.units), highest_mhz)
        sample_us = 1 / (SAMPLES_PER_CYCLE * highest_mhz)
        samples = run_samples(self._comparison.duration_us, sample_us)
        solver = Solver(Structure(mesh), sample_us)
        lift = slice(mesh.section.fields.index((Z, 0)), 16 * mesh.fields, mesh.fields)
        probes = mesh.probe_matrix(Probes.normal_forces((self.xy_mm + _NUDGES_MM[:, None]).reshape(-1, 2)))
        reader = solver.reader(probes)
        fields = torch.empty(len(self.specimen.sensors_mm), samples, 16, mesh.elements, device=solver.device)
        records = torch.empty(len(fields), samples, probes.shape[0], device=solver.device)
        for sensor in range(len(fields)):
            for sample, now in enumerate(solver.run(mesh.sensor_matrix(sensor), pulse(samples)[None])):
                fields[sensor, sample], records[sensor, sample] = now[lift], reader @ now.view(-1)
        around = records.cpu().permute(2, 0, 1).reshape(len(_NUDGES_MM), len(self.xy_mm), -1, samples)
        match, mismatch = self._compare(mesh, around, sample_us, steps)
        omega = 2 * math.pi * torch.fft.rfftfreq(samples, sample_us, device=solver.device)
        # Mass acts on acceleration, damping on velocity and support on displacement.
        derivatives = torch.stack([(1j * omega) ** 2, 1j * omega, torch.ones_like(omega)]) * 2 / samples
        kernels = torch.zeros(3, 16, mesh.elements, device=solver.device)
        backward = torch.empty_like(fields[0])
        for sensor, forward in enumerate(fields):
            for sample, now in enumerate(solver.run(probes[: len(self.xy_mm)], mismatch[:, sensor, ::-1])):
                backward[-1 - sample] = now[lift]
            for node in range(16):  # all at once, the spectra would take four times the fields' memory
                ahead, back = (torch.fft.rfft(field[:, node], dim=0) for field in (forward, backward))
                kernels[:, node] += (derivatives @ (ahead * back.conj())).real
        area = solver.summed(mesh.node_area_mm2[:, None, None] * mesh.is_real() * np.ones((mesh.fields, 1)))
        at_nodes = -(kernels * area[lift]).flatten(1).cpu().numpy() * self.specimen.thickness_mm
        gradient = at_nodes @ mesh.grid_matrix(maps.shape[1:])[: 16 * mesh.elements]
        return match, gradient.reshape(maps.shape) * self.units

    def _compare(self, mesh: Mesh, around: Tensor, sample_us: float, steps: int) -> tuple[float, np.ndarray]:
        """Tune all that needs no new run. Returns the match, and its gradient for each record."""
        comparison = self._comparison
        slopes = torch.stack([around[1] - around[2], around[3] - around[4]], dim=-1) / (2 * _NUDGES_MM[1, 0])
        records = around[0].clone().requires_grad_()
        moves_mm = torch.zeros(len(records), 1, 1, 2, requires_grad=True)
        time_us = (torch.arange(records.shape[-1]) - PULSE_HALF_SAMPLES) * sample_us
        fade = (12 - 12 * time_us / comparison.duration_us).clamp(0, 1)
        omega = 2 * math.pi * comparison.frequency_mhz
        wavenumber = mesh.section.wavenumbers(omega.numpy())
        faces = face_average(torch.tensor(wavenumber).float(), torch.tensor(self.specimen.faces_mm)[:, None])
        # A0 on a slightly thicker or quicker plate is the same field at slightly other frequencies.
        by_thickness = torch.tensor(np.gradient(np.log(omega.numpy()), np.log(wavenumber)) - 1).float()
        groups = [{"params": [moves_mm], "lr": 0.06}, {"params": [self._warp], "lr": 3e-4}]
        optimizer = torch.optim.Adam(groups + comparison.parameter_groups(), betas=(0.7, 0.95))
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 0.7, 0.02, steps - 1)
        for _ in range(steps):
            turn = -time_us[:, None] * omega * torch.exp(-self._warp[0] - self._warp[1] * by_thickness)
            moved = (records + (slopes * moves_mm).sum(-1)) * fade
            match = comparison.match(torch.complex(moved @ turn.cos(), moved @ turn.sin()) * faces)
            optimizer.zero_grad()
            records.grad = None
            (-match).backward()
            optimizer.step()
            schedule.step()
        bounds = self.specimen.bounds_mm
        self.xy_mm = np.clip(self.xy_mm + moves_mm.detach().view(-1, 2).numpy(), bounds[:2], bounds[2:])
        assert records.grad is not None
        return match.item(), -records.grad.numpy()
