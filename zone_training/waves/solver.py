"""Explicit time stepping of a meshed plate, on a GPU where there is one."""

import math
import os
import warnings
from collections.abc import Iterator

import numpy as np
import torch
from scipy import signal, sparse

from zone_training.waves.structure import Structure

PULSE_HALF_SAMPLES = 24
SAMPLES_PER_CYCLE = 2.6  # of the highest frequency, in the solver's output


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Solver:
    """Central differences with lumped masses. Nearly all the work is one matrix product a step."""

    def __init__(self, structure: Structure, sample_us: float) -> None:
        self.mesh = structure.mesh
        self.device = best_device()
        self.substeps = math.ceil(sample_us / structure.longest_step_us())
        self.step_us = sample_us / self.substeps
        self._own = 16 * self.mesh.fields
        self._stiffness = self._tensor(structure.element_stiffness)
        self._inclusions = [
            (
                torch.as_tensor(part.elements, device=self.device),
                self._tensor(part.root.reshape(-1, part.root.shape[2])),
                self._tensor(np.repeat(part.share, part.root.shape[1], axis=0)),
            )
            for part in structure.inclusions
        ]
        self.mass = self.summed(structure.mass)
        friction = self.summed(structure.damping) * self.step_us / 2
        fixed = self.summed(
            np.repeat(structure.fixed[:, None] * self.mesh.is_real(), self.mesh.fields, axis=1)
        )
        inverse = torch.where((self.mass > 0) & (fixed == 0), 1 / (self.mass + friction), 0)
        self._gain = -(self.step_us**2) * inverse
        self._decay = (self.mass - friction) * inverse if friction.any() else None
        self._spring = self.summed(structure.spring) if structure.spring.any() else None

    def run(self, loads: sparse.csr_array, signals: np.ndarray) -> Iterator[torch.Tensor]:
        """Drive each row of `loads` with its row of `signals`, and yield the displacement at each sample.

        The one tensor yielded (unknowns × elements) is overwritten as the run goes on.
        """
        torch.set_flush_denormal(True)  # the still plate ahead of a wave is full of them, and they are slow
        entries = loads.tocoo()
        source, target = (
            torch.as_tensor(index, dtype=torch.long, device=self.device) for index in entries.coords
        )
        weight = self._tensor(-entries.data / self.mesh.specimen.thickness_mm)
        smooth = signal.resample(
            np.pad(signals, ((0, 0), (0, 32))), (signals.shape[1] + 32) * self.substeps, axis=1
        )
        drive = self._tensor(smooth.T)
        displacement = torch.zeros(25 * self.mesh.fields, self.mesh.elements, device=self.device)
        force = torch.zeros_like(displacement)
        own, own_force = displacement[: self._own], force[: self._own]
        change = torch.zeros_like(own)
        borrowed, lent = self._shared(displacement), self._shared(force)
        spare = force[:, -self.mesh.stride :], force[:, self.mesh.columns :: self.mesh.stride]
        for step in range(signals.shape[1] * self.substeps):
            if step % self.substeps == 0:
                yield displacement
            torch.mm(self._stiffness, displacement, out=force)
            for elements, root, share in self._inclusions:
                force.index_add_(1, elements, root.T @ (share * (root @ displacement[:, elements])))
            force.view(-1).index_add_(0, target, weight * drive[step][source])
            for part in spare:
                part.zero_()
            for copy, original in lent:
                original.add_(copy)
            if self._spring is not None:
                own_force.addcmul_(self._spring, own)
            if self._decay is not None:
                change.mul_(self._decay)
            own.add_(change.addcmul_(self._gain, own_force))
            for copy, original in borrowed:
                copy.copy_(original)

    def reader(self, probes: sparse.csr_array) -> torch.Tensor:
        """A probe matrix that multiplies a flattened displacement."""
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        starts, columns, weights = (
            torch.as_tensor(part) for part in (probes.indptr, probes.indices, probes.data)
        )
        return torch.sparse_csr_tensor(
            starts, columns, weights, probes.shape, device=self.device, check_invariants=False
        )

    def _shared(self, values: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Views of the nodes that elements share: each element's copy, and its neighbour's original."""
        nodes = values.view(25, self.mesh.fields, -1)
        stride = self.mesh.stride
        return [
            (nodes[16:20, :, :-1], nodes[0:16:4, :, 1:]),
            (nodes[20:24, :, :-stride], nodes[0:4, :, stride:]),
            (nodes[24, :, : -stride - 1], nodes[0, :, stride + 1 :]),
        ]

    def summed(self, shares: np.ndarray) -> torch.Tensor:
        values = self._tensor(shares).view(-1, self.mesh.elements)
        for copy, original in self._shared(values):
            original.add_(copy)
        return values[: self._own]

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.tensor(np.ascontiguousarray(values), dtype=torch.float32, device=self.device)


def run_samples(duration_us: float, sample_us: float) -> int:
    """For a run that lasts this long after its source acts, and holds the whole pulse."""
    return PULSE_HALF_SAMPLES + max(math.ceil(duration_us / sample_us), PULSE_HALF_SAMPLES + 1)


def pulse(samples: int) -> np.ndarray:
    """A force with a flat spectrum over the band, centred on sample `PULSE_HALF_SAMPLES`.

    It has no net impulse, or a free plate would fly away.
    """
    offset = np.arange(-PULSE_HALF_SAMPLES, PULSE_HALF_SAMPLES + 1)
    window = np.kaiser(len(offset), 6)
    shape = np.sinc(2.2 / SAMPLES_PER_CYCLE * offset) * window * 2.2 / SAMPLES_PER_CYCLE
    shape -= window * shape.sum() / window.sum()
    return np.pad(shape, (0, samples - len(shape)))
