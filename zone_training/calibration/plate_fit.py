"""The whole calibration: dimensions, then attachments, then a full solve, then the sensors."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage

from edge.conversion import Window
from edge.noise import noise_rms_volts
from firmware_bridge.errors import UserError
from firmware_bridge.hits import Acquisition, Hits
from zone_training.augment import Rng
from zone_training.calibration import attachments, dimensions
from zone_training.calibration.comparison import Comparison
from zone_training.calibration.hearing import fit_hearing
from zone_training.progress import progress_bar
from zone_training.recordings import Recordings
from zone_training.traces import Hearing
from zone_training.waves.job import Job
from zone_training.waves.library import Library, solve
from zone_training.waves.mesh import Probes
from zone_training.waves.specimen import Specimen

_MOST_RECORDS = 160
_FEWEST_MAPPED_POSITIONS = 5
_LEAST_MATCH = 0.62
_NOTABLE_ATTACHMENT = 0.07  # in the inversion's units, after smoothing
_MOST_NOTES = 5

MISMATCH_MEND = (
    "Check the drawing's size, thickness, material and sensor positions, "
    "and the hits' positions and channels. "
    "A curved or composite structure cannot be simulated: train it with --hits alone"
)


@dataclass(frozen=True, eq=False)
class PlateFit:
    library: Library  # the planned sources, then a probe at each calibration hit
    hearing: Hearing
    rows: np.ndarray  # the recordings that were used
    xy_mm: np.ndarray  # and where each of them landed
    attachment_strength: np.ndarray  # rows × columns over the plate; about 0.1 for a rivet
    findings: list[str]


def fit_plate(plan: Job, recordings: Recordings, window: Window, effort: float, rng: Rng) -> PlateFit:
    """`plan` solves the plate as drawn. Raises `UserError` where no nearby plate explains the hits."""
    drawn = plan.specimen
    # One hit of each position first, then the repeats.
    shuffled = rng.permutation(len(recordings))
    points = recordings.points()[shuffled]
    is_repeat = ~np.isin(np.arange(len(points)), np.unique(points, return_index=True)[1])
    rows = shuffled[np.argsort(is_repeat, kind="stable")][: max(30, _MOST_RECORDS // len(drawn.sensors_mm))]
    used = recordings[rows]
    positions = len(set(used.points()))
    band_mhz = drawn.site.acquisition.band_hz[0] / 1e6, plan.highest_mhz
    comparison = Comparison(used.volts, window.sample_rate_hz / 1e6, band_mhz, drawn.farthest_arrival_us())
    with progress_bar("Fitting dimensions", dimensions.ROUNDS) as bar:
        labels = dimensions.Labels(used.xy_mm, used.zone_index)
        specimen, xy_mm = dimensions.fit_dimensions(drawn, comparison, labels, bar.update)
    inversion = attachments.Inversion(specimen, comparison, xy_mm, positions)
    # The check comes before the map, which has the freedom to explain almost anything.
    first_match = inversion.descend(attachments.STAGES[0][0], 1, lambda: None)
    if first_match < _LEAST_MATCH:
        raise UserError(
            f"the simulation cannot be made to match the calibration hits: the best correlation is "
            f"{first_match:.2f}, and a plate like its drawing gives {_LEAST_MATCH} or more. {MISMATCH_MEND}"
        )
    if positions >= _FEWEST_MAPPED_POSITIONS:
        stages = [(share, math.ceil(trials * min(effort, 2))) for share, trials in attachments.STAGES]
        with progress_bar("Mapping what the drawing omits", sum(share**2 * n for share, n in stages)) as bar:
            for share, trials in stages:
                inversion.descend(share, trials, partial(bar.update, 0.999 * share**2))
    specimen = inversion.specimen
    probes = plan.probes + Probes.normal_forces(inversion.xy_mm)
    (library,) = solve(
        [Job(specimen, probes, plan.highest_mhz, plan.duration_us)], "Simulating the fitted plate"
    )
    noise_volts = noise_rms_volts(Hits(used.volts, Acquisition(window.sample_rate_hz, 1.0)))
    hearing, match = fit_hearing(library, slice(-len(used), None), comparison, noise_volts)
    assert specimen.attachments is not None
    strength = ndimage.gaussian_filter((specimen.attachments / inversion.units).sum(axis=0), 1.2)
    findings = [
        f"The fitted simulation matches {len(used)} hits with a correlation of {match.mean():.2f}.",
        *_dimension_findings(drawn, specimen),
        *_attachment_findings(specimen, strength),
        *_stray_findings(used, match),
    ]
    return PlateFit(library, hearing, rows, inversion.xy_mm, strength, findings)


def _dimension_findings(drawn: Specimen, fitted: Specimen) -> list[str]:
    left, bottom, right, top = fitted.bounds_mm
    width_mm, height_mm = drawn.site.plate.size_mm
    findings = [
        f"The plate behaves as {fitted.thickness_mm:.2f} mm thick; the drawing says {drawn.thickness_mm:g}.",
        f"Its shear waves run at {1000 * fitted.shear_speed_mm_us:.0f} m/s; "
        f"the material's constants give {1000 * drawn.shear_speed_mm_us:.0f}.",
        f"It behaves as {right - left:.0f} × {top - bottom:.0f} mm; "
        f"the drawing says {width_mm:g} × {height_mm:g}.",
    ]
    for number, ((x, y), (drawn_x, drawn_y)) in enumerate(
        zip(fitted.sensors_mm, drawn.sensors_mm, strict=True)
    ):
        findings.append(
            f"Sensor {number + 1} behaves as at ({x:.1f}, {y:.1f}) mm; "
            f"the drawing says ({drawn_x:g}, {drawn_y:g})."
        )
    return findings


def _attachment_findings(specimen: Specimen, strength: np.ndarray) -> list[str]:
    pitch_mm = np.array(specimen.site.plate.size_mm) / (np.array(strength.shape[::-1]) - 1)
    # Neighbouring spots, such as a row of rivets, are one finding.
    regions, count = ndimage.label(ndimage.binary_dilation(strength > _NOTABLE_ATTACHMENT, iterations=2))
    found = []
    for region in range(1, count + 1):
        inside = (regions == region) & (strength > _NOTABLE_ATTACHMENT)
        xy_mm = np.argwhere(inside)[:, ::-1] * pitch_mm
        (left, bottom), (right, top) = xy_mm.min(axis=0), xy_mm.max(axis=0)
        is_sensor = any(
            np.linalg.norm(xy_mm - at, axis=1).max() < 5 * pitch_mm.max() for at in specimen.sensors_mm
        )
        if not is_sensor:
            where = f"x {left:.0f} to {right:.0f} mm, y {bottom:.0f} to {top:.0f} mm"
            found.append(
                (strength[inside].sum(), f"Something not on the drawing loads the plate at {where}.")
            )
    return [text for _, text in sorted(found, reverse=True)[:_MOST_NOTES]]


def _stray_findings(used: Recordings, match: np.ndarray) -> list[str]:
    stray = np.flatnonzero(match < 0.5 * np.median(match))
    if not len(stray):
        return []
    places = [f"({x:g}, {y:g})" for x, y in used.xy_mm[stray[:_MOST_NOTES]] if math.isfinite(x)]
    where = f", such as those at {', '.join(places)}" if places else ""
    return [f"{len(stray)} hits match it poorly{where}; check their labels."]
