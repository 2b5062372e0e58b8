"""Fitting the sensors and the plate's losses to the solver's own results at the calibration points."""

import math

import numpy as np
import torch

from zone_training.calibration.comparison import Comparison
from zone_training.traces import Hearing, blend
from zone_training.waves.library import Library
from zone_training.waves.mirrors import face_average, lamb_wavenumbers
from zone_training.waves.solver import PULSE_HALF_SAMPLES, pulse

_STEPS = 100
_GAIN_KNOTS = 7


def fit_hearing(
    library: Library, rows: slice, comparison: Comparison, noise_volts: float
) -> tuple[Hearing, np.ndarray]:
    """Also returns each hit's match, from 0 to 1. `rows` are the probes at the hits' positions."""
    job = library.job
    comparison.focus(job.highest_mhz)
    records = torch.from_numpy(library.responses[:, rows]).float()
    time_us = (torch.arange(job.samples) - PULSE_HALF_SAMPLES) * job.sample_us
    records = records * (20 - 20 * time_us / job.duration_us).clamp(0, 1)
    turn = -2 * math.pi * time_us[:, None] * comparison.frequency_mhz
    drive = torch.tensor(pulse(job.samples), dtype=torch.float32) @ turn.cos()
    faces = face_average(
        lamb_wavenumbers(job.specimen, comparison.frequency_mhz)[:, None, None],
        torch.tensor(job.specimen.faces_mm)[:, None],
    )
    # The solver's waves run a shade off the mirror model's; a stretch takes that up.
    log_stretch = torch.zeros((), requires_grad=True)
    flexural_gain = torch.ones(records.shape[2], _GAIN_KNOTS, dtype=torch.complex64, requires_grad=True)
    gain_knots_mhz = np.linspace(0, job.highest_mhz, _GAIN_KNOTS)
    spread = torch.from_numpy(blend(comparison.frequency_mhz.numpy(), gain_knots_mhz)) + 0j
    groups = [
        {"params": [log_stretch], "lr": 2e-4},
        {"params": [flexural_gain], "lr": 0.05},
        *comparison.parameter_groups(),
    ]
    optimizer = torch.optim.Adam(groups, betas=(0.8, 0.95))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, _STEPS)
    for _ in range(_STEPS):
        turned = turn * log_stretch.exp()
        flexural, extensional = torch.complex(records @ turned.cos(), records @ turned.sin()) * faces
        spectra = (flexural * (flexural_gain @ spread) + extensional) * drive / (drive**2 + 0.01)
        optimizer.zero_grad()
        # Lead breaks say little about S0 at low frequencies, where theory is safe.
        prior = (
            0.02 * flexural_gain.diff().abs().square().mean()
            + 0.2 * (flexural_gain[:, :2] - 1).abs().square().mean()
        )
        (prior - comparison.match(spectra)).backward()
        optimizer.step()
        schedule.step()
    spectra = spectra.detach()
    hearing = Hearing(
        comparison.knots_mhz.numpy(),
        comparison.sensor_response(spectra),
        flexural_gain.detach().numpy() @ blend(comparison.knots_mhz.numpy(), gain_knots_mhz),
        *comparison.losses_per_us(spectra),
        noise_volts,
    )
    return hearing, comparison(spectra).detach().abs().mean(1).numpy()
