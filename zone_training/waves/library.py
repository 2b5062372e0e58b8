"""What the sensors hear from sources all over a plate.

By reciprocity, one run with the force at a sensor gives that sensor's response to every source at once.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import partial

import numpy as np
import torch

from firmware_bridge.errors import UserError
from zone_training.cache import Arrays, cache_path, cached
from zone_training.progress import progress_bar, say
from zone_training.waves.mesh import Mesh, Probes
from zone_training.waves.section import HALVES
from zone_training.waves.solver import (
    PULSE_HALF_SAMPLES,
    SAMPLES_PER_CYCLE,
    Solver,
    best_device,
    cores,
    pulse,
)
from zone_training.waves.specimen import Specimen
from zone_training.waves.structure import Structure

MAX_HOURS = 24
_BYTES_PER_UNKNOWN = 80  # the structure in double precision, and the solver's arrays
_WORKERS = 2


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
        return math.ceil(self.duration_us / self.sample_us) + PULSE_HALF_SAMPLES


@dataclass(frozen=True, eq=False)
class Library:
    job: Job
    # 2 halves × probes × sensors × samples, as float16: displacement for the solver's pulse, each probe
    # scaled to a peak of 1. The source acts at sample `PULSE_HALF_SAMPLES`.
    responses: np.ndarray


def joined(*parts: Probes) -> Probes:
    return Probes(
        *(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Probes))
    )


def solve(jobs: list[Job], title: str) -> list[Library]:
    """Run the jobs that are not cached, after stating what they will take."""
    paths = [cache_path("waves", job) for job in jobs]
    missing = [job for job, path in zip(jobs, paths, strict=True) if not path.exists()]
    if missing:
        seconds, size_bytes = affordable_cost(missing)
        say(
            f"{title}: about {math.ceil(seconds / 60)} min and {size_bytes / 1e9:.1f} GB "
            f"on the {_device_name()}"
        )
    with _runs(missing, title) as result:
        stored = [cached(path, partial(result, job)) for job, path in zip(jobs, paths, strict=True)]
    return [Library(job, arrays["responses"]) for job, arrays in zip(jobs, stored, strict=True)]


def affordable_cost(jobs: list[Job]) -> tuple[float, int]:
    """Seconds and bytes. Refuses jobs that cannot fit, before anything large is allocated."""
    meshes = [(job, Mesh(job.specimen, half, job.highest_mhz)) for job in jobs for half in HALVES]
    traces = [len(job.probes.xy_mm) * len(job.specimen.sensors_mm) * job.samples for job in jobs]
    mesh_bytes = max(25 * mesh.fields * mesh.elements for _, mesh in meshes) * _BYTES_PER_UNKNOWN
    size_bytes = _WORKERS * mesh_bytes + 4 * sum(traces) + 16 * max(traces) + (500 << 20)
    operations = sum(_operations(job, mesh) for job, mesh in meshes)
    seconds = operations / _operations_per_s()
    mend = "Simulate one bay with 'continuing' edges, lower the top of band_hz, or train with --hits alone"
    if size_bytes > _memory_bytes():
        raise UserError(
            f"simulating this plate needs {size_bytes / 1e9:.0f} GB, and the {_device_name()} has "
            f"{_memory_bytes() / 1e9:.0f} GB. {mend}"
        )
    if seconds > MAX_HOURS * 3600:
        raise UserError(
            f"simulating this plate would take {seconds / 3600:.0f} hours; the limit is {MAX_HOURS}. {mend}"
        )
    return seconds, size_bytes


@contextmanager
def _runs(jobs: list[Job], title: str) -> Iterator[Callable[[Job], Arrays]]:
    """Start the jobs' runs side by side, and give a function that waits for one job's responses."""
    stop, threads = threading.Event(), torch.get_num_threads()
    meshes = {job: [Mesh(job.specimen, half, job.highest_mhz) for half in HALVES] for job in jobs}
    bar = (
        progress_bar(title, sum(_operations(job, mesh) for job in jobs for mesh in meshes[job]))
        if jobs
        else None
    )

    def run(job: Job, mesh: Mesh, sensor: int) -> np.ndarray:
        torch.set_num_threads(max(1, cores() // _WORKERS))
        solver = Solver(Structure(mesh), job.sample_us)
        reader = solver.reader(mesh.probe_matrix(job.probes))
        records = torch.empty(job.samples, len(job.probes.xy_mm), device=solver.device)
        share = _operations(job, mesh) / job.samples / len(job.specimen.sensors_mm) * (1 - 1e-9)
        for sample, now in enumerate(solver.run(mesh.sensor_matrix(sensor), pulse(job.samples)[None])):
            if stop.is_set():
                break
            records[sample] = reader @ now.view(-1)
            if bar is not None:
                bar.update(share)
        return records.cpu().numpy().T

    def submit(job: Job) -> list:
        halves = meshes.get(job) or [Mesh(job.specimen, half, job.highest_mhz) for half in HALVES]
        return [
            pool.submit(run, job, mesh, sensor)
            for mesh in halves
            for sensor in range(len(job.specimen.sensors_mm))
        ]

    def result(job: Job) -> Arrays:
        records = [future.result() for future in futures.pop(job, None) or submit(job)]
        peak = np.max([np.abs(record).max(axis=1) for record in records], axis=0)[:, None] + 1e-30
        if not np.isfinite(peak).all():
            raise UserError(
                "the simulation became unstable; check the sizes of the stiffeners, masses and holes"
            )
        scaled = np.stack([(record / peak).astype(np.float16) for record in records])
        return {"responses": np.ascontiguousarray(scaled.reshape(2, -1, *scaled.shape[1:]).swapaxes(1, 2))}

    with ThreadPoolExecutor(_WORKERS) as pool:
        try:
            futures = {job: submit(job) for job in jobs}
            yield result
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)
            if bar is not None:
                bar.close()


def _operations(job: Job, mesh: Mesh) -> float:
    # The fastest mode of a fourth-order element turns about 16 times as fast as a pressure wave crosses it.
    step_us = 2 * float(mesh.element_mm.min()) / (16 * 2 * job.specimen.shear_speed_mm_us)
    steps = job.samples * job.sample_us / step_us * len(job.specimen.sensors_mm)
    return steps * 2 * (25 * mesh.fields) ** 2 * mesh.elements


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


def _device_name() -> str:
    return "GPU" if best_device().type == "cuda" else "CPU"
