"""A solve to be run, and what it will cost."""

import os
import time
from dataclasses import dataclass
from functools import cached_property

import torch

from firmware_bridge.errors import UserError
from zone_training.waves.mesh import Mesh, Probes
from zone_training.waves.section import HALVES
from zone_training.waves.solver import SAMPLES_PER_CYCLE, best_device, cores, run_samples
from zone_training.waves.specimen import Specimen

MAX_HOURS = 24
WORKERS = 2
_BYTES_PER_UNKNOWN = 80  # the structure in double precision, and the solver's arrays


@dataclass(frozen=True, eq=False)
class Job:
    specimen: Specimen
    probes: Probes
    highest_mhz: float
    duration_us: float

    @property
    def sample_us(self) -> float:
        return 1 / (SAMPLES_PER_CYCLE * self.highest_mhz)

    @property
    def samples(self) -> int:
        return run_samples(self.duration_us, self.sample_us)

    @cached_property
    def meshes(self) -> list[Mesh]:
        return [Mesh(self.specimen, half, self.highest_mhz) for half in HALVES]

    def operations(self, mesh: Mesh) -> float:
        """For one sensor."""
        # The fastest mode of a fourth-order element turns 16 times as fast as a pressure wave crosses it.
        step_us = 2 * float(mesh.element_mm.min()) / (16 * 2 * self.specimen.shear_speed_mm_us)
        return self.samples * self.sample_us / step_us * 2 * (25 * mesh.fields) ** 2 * mesh.elements


def total_operations(jobs: list[Job]) -> float:
    return sum(job.operations(mesh) * len(job.specimen.sensors_mm) for job in jobs for mesh in job.meshes)


def affordable_cost(jobs: list[Job]) -> tuple[float, int]:
    """Seconds and bytes. Refuses jobs that cannot fit, before anything large is allocated."""
    traces = [len(job.probes.xy_mm) * len(job.specimen.sensors_mm) * job.samples for job in jobs]
    mesh_bytes = (
        max(25 * mesh.fields * mesh.elements for job in jobs for mesh in job.meshes) * _BYTES_PER_UNKNOWN
    )
    size_bytes = WORKERS * mesh_bytes + 4 * sum(traces) + 16 * max(traces) + (500 << 20)
    seconds = total_operations(jobs) / _operations_per_s()
    mend = "Simulate one bay with 'continuing' edges, lower the top of band_hz, or train with --hits alone"
    if size_bytes > _memory_bytes():
        raise UserError(
            f"simulating this plate needs {size_bytes / 1e9:.0f} GB, and the {device_name()} has "
            f"{_memory_bytes() / 1e9:.0f} GB. {mend}"
        )
    if seconds > MAX_HOURS * 3600:
        raise UserError(
            f"simulating this plate would take {seconds / 3600:.0f} hours; the limit is {MAX_HOURS}. {mend}"
        )
    return seconds, size_bytes


def _operations_per_s() -> float:
    """Timed on this machine, on a product like the solver's, less a share for all else in a step."""
    matrix, columns = (torch.ones(150, width, device=best_device()) for width in (150, 4000))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        float((matrix @ columns)[0, 0])
        seconds.append(time.perf_counter() - start)
    torch.set_num_threads(threads)
    return 0.55 * min(cores(), 8) * 2 * matrix.numel() * columns.shape[1] / min(seconds)


def _memory_bytes() -> int:
    if best_device().type == "cuda":
        return torch.cuda.mem_get_info()[1]
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def device_name() -> str:
    return "GPU" if best_device().type == "cuda" else "CPU"
