"""What the sensors hear from sources all over a plate.

By reciprocity, one run with the force at a sensor gives that sensor's response to every source at once.
"""

import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from edge.schema import require
from zone_training.cache import Arrays, cache_path, cached
from zone_training.progress import progress_bar, say
from zone_training.waves.job import WORKERS, Job, affordable_cost, device_name, total_operations
from zone_training.waves.mesh import Mesh
from zone_training.waves.solver import Solver, cores, pulse
from zone_training.waves.structure import Structure


@dataclass(frozen=True, eq=False)
class Library:
    job: Job
    # 2 halves × probes × sensors × samples, as float16: displacement for the solver's pulse, each probe
    # scaled to a peak of 1. The source acts at sample `PULSE_HALF_SAMPLES`.
    responses: np.ndarray


def solve(jobs: list[Job], title: str) -> list[Library]:
    """Run the jobs that are not cached, after stating what they will take."""
    paths = [cache_path("waves", job) for job in jobs]
    missing = [job for job, path in zip(jobs, paths, strict=True) if not path.exists()]
    if missing:
        seconds, size_bytes = affordable_cost(missing)
        say(
            f"{title}: about {math.ceil(seconds / 60)} min and {size_bytes / 1e9:.1f} GB "
            f"on the {device_name()}"
        )
    with _runs(missing, title) as result:
        stored = [cached(path, partial(result, job)) for job, path in zip(jobs, paths, strict=True)]
    return [Library(job, arrays["responses"]) for job, arrays in zip(jobs, stored, strict=True)]


@contextmanager
def _runs(jobs: list[Job], title: str) -> Iterator[Callable[[Job], Arrays]]:
    """Start the jobs' runs side by side, and give a function that waits for one job's responses."""
    stop, threads = threading.Event(), torch.get_num_threads()
    bar = progress_bar(title, total_operations(jobs)) if jobs else None

    def run(job: Job, mesh: Mesh, sensor: int) -> np.ndarray:
        torch.set_num_threads(max(1, cores() // WORKERS))
        solver = Solver(Structure(mesh), job.sample_us)
        reader = solver.reader(mesh.probe_matrix(job.probes))
        records = torch.empty(job.samples, len(job.probes.xy_mm), device=solver.device)
        share = job.operations(mesh) / job.samples * (1 - 1e-9)
        for sample, now in enumerate(solver.run(mesh.sensor_matrix(sensor), pulse(job.samples)[None])):
            if stop.is_set():
                break
            records[sample] = reader @ now.view(-1)
            if bar is not None:
                bar.update(share)
        return records.cpu().numpy().T

    def submit(job: Job) -> list[Future]:
        sensors = range(len(job.specimen.sensors_mm))
        return [pool.submit(run, job, mesh, sensor) for mesh in job.meshes for sensor in sensors]

    def result(job: Job) -> Arrays:
        # A job whose cached file proves damaged was not started with the others.
        return {"responses": _scaled([future.result() for future in futures.pop(job, None) or submit(job)])}

    with ThreadPoolExecutor(WORKERS) as pool:
        try:
            futures = {job: submit(job) for job in jobs}
            yield result
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)
            if bar is not None:
                bar.close()


def _scaled(records: list[np.ndarray]) -> np.ndarray:
    """`Library.responses`, from probes × samples for each half and sensor."""
    peak = np.max([np.maximum(record.max(axis=1), -record.min(axis=1)) for record in records], axis=0) + 1e-30
    require(
        np.isfinite(peak).all(),
        "the simulation became unstable; check the sizes of the stiffeners, masses and holes",
    )
    (probes, samples), sensors = records[0].shape, len(records) // 2
    responses = np.empty((2, probes, sensors, samples), np.float16)
    for number, record in enumerate(records):
        np.divide(record, peak[:, None], out=responses[number // sensors, :, number % sensors])
    return responses
