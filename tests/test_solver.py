"""The wave solver against theory."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import optimize

from edge.plate import Edges
from firmware_bridge.errors import UserError
from tests.plates import small_site
from zone_training.waves import library
from zone_training.waves.job import Job
from zone_training.waves.mesh import NODE_COLUMN, NODE_ROW, Mesh, Probes
from zone_training.waves.mirrors import lamb_wavenumbers, mirror_spectra
from zone_training.waves.section import HALVES
from zone_training.waves.solver import PULSE_HALF_SAMPLES, SAMPLES_PER_CYCLE, Solver, pulse
from zone_training.waves.sources import buried_cracks
from zone_training.waves.specimen import Specimen
from zone_training.waves.structure import Structure

PARTS = {
    "hole": "[[holes]]\nposition_mm = [70, 60]\ndiameter_mm = 24\n",
    "stiffener": "[[stiffeners]]\nfrom_mm = [60, 0]\nto_mm = [75, 120]\nwidth_mm = 4\nheight_mm = 8\n",
    "mass": "[[masses]]\nposition_mm = [70, 60]\ndiameter_mm = 14\nmass_g = 10\n",
    "clamp": "[[clamps]]\nposition_mm = [70, 60]\nsize_mm = [20, 12]\n",
}
HIGHEST_MHZ = 0.12
SAMPLE_US = 1 / (SAMPLES_PER_CYCLE * HIGHEST_MHZ)


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


def rayleigh_lamb_wavenumber(specimen, half, frequency_mhz):
    """The slowest root of the Rayleigh-Lamb equation."""
    omega, shear, ratio = 2 * np.pi * frequency_mhz, specimen.shear_speed_mm_us, specimen.poisson_ratio
    pressure = shear * np.sqrt((2 - 2 * ratio) / (1 - 2 * ratio))
    depth = specimen.thickness_mm / 2

    def mismatch(k):
        p, q = (np.sqrt((omega / speed) ** 2 - k**2 + 0j) for speed in (pressure, shear))
        factor = (q**2 - k**2) ** 2
        if half == "symmetric":
            p, q = q, p
        first, second = np.sin(p * depth) / p * np.cos(q * depth), q * np.sin(q * depth) * np.cos(p * depth)
        return (factor * first + 4 * k**2 * second).real

    grid = omega / shear * np.geomspace(8, 0.3, 2000)
    first = np.flatnonzero(np.diff(np.sign(mismatch(grid))))[0]
    return optimize.brentq(mismatch, grid[first + 1], grid[first])


def records(specimen, source, receivers, samples=120, highest_mhz=HIGHEST_MHZ, halves=HALVES):
    total = 0
    for half in halves:
        mesh = Mesh(specimen, half, highest_mhz)
        solver = Solver(Structure(mesh), 1 / (SAMPLES_PER_CYCLE * highest_mhz))
        reader = solver.reader(mesh.probe_matrix(receivers))
        run = solver.run(mesh.probe_matrix(source), pulse(samples)[None])
        total = total + torch.stack([reader @ now.view(-1) for now in run], dim=1).cpu().numpy()
    return total


def normal(*points):
    return Probes.normal_forces(np.array(points, float))


def in_band(traces):
    share = np.fft.rfftfreq(2 * traces.shape[-1]) * SAMPLES_PER_CYCLE
    faded = traces * np.clip(np.arange(traces.shape[-1], 0, -1) / 20, 0, 1)
    spectra = np.fft.rfft(faded, 2 * traces.shape[-1]) * np.clip(
        np.minimum(share - 0.2, 0.9 - share) * 5, 0, 1
    )
    return np.fft.irfft(spectra)[..., : traces.shape[-1]]


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize(
    ("material", "thickness_mm", "highest_mhz"),
    [("aluminium", 2.54, 0.5), ("aluminium", 1, 0.5), ("steel", 8, 0.25)],
)
def test_waves_on_the_mesh_obey_rayleigh_lamb_dispersion_within_1_percent(
    half, material, thickness_mm, highest_mhz
):
    """Bloch analysis of the solver's own element matrices and time step, along and across the mesh."""
    specimen = Specimen.as_drawn(small_site(material=material, thickness_mm=thickness_mm))
    mesh = Mesh(specimen, half, highest_mhz)
    structure = Structure(mesh)
    step_us, mass = structure.longest_step_us(), structure.mass[..., 0].ravel()
    for frequency_mhz in np.linspace(0.1, 1, 6) * highest_mhz:
        exact = rayleigh_lamb_wavenumber(specimen, half, frequency_mhz)
        for angle in (0, 0.7):
            wave = np.array([np.cos(angle), np.sin(angle)])

            def frequency(wavenumber, wave=wave):
                along = mesh.section.modes(np.array([wavenumber]))[1][0, :, 0]
                turned = [
                    along[mesh.section.fields.index((0, degree))] * wave[axis] if axis < 2 else value
                    for (axis, degree), value in zip(mesh.section.fields, along, strict=True)
                ]
                shape = np.tile(np.conj(turned), 25)  # picks the Lamb wave from among the mesh's modes
                turn = np.exp(
                    1j
                    * wavenumber
                    * np.stack([NODE_COLUMN // 4, NODE_ROW // 4], 1)
                    @ (wave * mesh.element_mm)
                )
                spread = np.kron(
                    np.eye(16)[NODE_ROW % 4 * 4 + NODE_COLUMN % 4] * turn[:, None], np.eye(mesh.fields)
                )
                root = np.sqrt(np.abs(spread.T) @ mass)
                squares, shapes = np.linalg.eigh(
                    spread.conj().T @ structure.element_stiffness @ spread / root / root[:, None]
                )
                plane = np.repeat(np.exp(1j * wavenumber * mesh.node_xy_mm()[:, 0] @ wave), mesh.fields)
                heard = np.abs((plane.conj() * shape * mass) @ spread @ (shapes / root[:, None]))
                return np.arcsin(np.sqrt(squares[heard.argmax()]) * step_us / 2) / np.pi / step_us

            assert frequency(0.99 * exact) < frequency_mhz < frequency(1.01 * exact)
        tabled = lamb_wavenumbers(specimen, torch.tensor([frequency_mhz]).float())[HALVES.index(half)]
        assert float(tabled) == pytest.approx(exact, rel=1e-3)


@pytest.mark.parametrize("half", HALVES)
def test_a_pulse_crosses_the_plate_at_the_rayleigh_lamb_phase_speed(half):
    site = small_site(
        size_mm=[200, 60], edges=dict.fromkeys(("left", "right", "bottom", "top"), "continuing")
    )
    specimen = Specimen.as_drawn(site)
    near, far = records(specimen, normal((10, 30)), normal((90, 30), (190, 30)), 128, 0.25, [half])
    frequency_mhz = np.fft.rfftfreq(128, 1 / (SAMPLES_PER_CYCLE * 0.25))
    ratio = np.fft.rfft(far) / np.fft.rfft(near)
    for index in (24, 32, 40):
        expected = 100 * rayleigh_lamb_wavenumber(specimen, half, frequency_mhz[index])
        assert abs(np.angle(ratio[index] * np.exp(1j * expected))) < 0.01 * expected


def test_a_buried_crack_and_the_sensor_can_change_places():
    specimen = Specimen.as_drawn(small_site("".join(PARTS[name] for name in ("hole", "stiffener"))))
    crack = buried_cracks(np.array([[121.3, 88.8]]), 0.33, np.random.default_rng(1))
    there, back = records(specimen, crack, normal((22, 37))), records(specimen, normal((22, 37)), crack)
    assert np.abs(there - back).max() < 2e-3 * np.abs(there).max()


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("parts", ["", "".join(PARTS.values()).replace("[70, 60]\nsize", "[120, 20]\nsize")])
def test_energy_is_conserved_once_the_source_has_stopped(half, parts):
    mesh = Mesh(Specimen.as_drawn(small_site(parts, edges={"top": "clamped"})), half, HIGHEST_MHZ)
    structure = Structure(mesh)
    solver = Solver(structure, 0.99 * structure.longest_step_us())  # so that every step is seen
    force = np.zeros((1, 3000))
    force[0, :60] = np.diff(np.hanning(62), 2)
    energies, before = [], None
    for step, tensor in enumerate(solver.run(mesh.sensor_matrix(0), force)):
        now = tensor.cpu().numpy().astype(float)
        if step % 500 == 100:
            strain = np.sum(before * (structure.element_stiffness @ now) * mesh.is_real())
            for part in structure.inclusions:
                first, second = (
                    np.einsum("qru,ue->qre", part.root, each[:, part.elements]) for each in (before, now)
                )
                strain += np.sum(first * second * part.share[:, None])
            motion = np.sum(structure.mass.reshape(now.shape) * (now - before) ** 2) / solver.step_us**2
            energies.append(strain + motion)
        before = now
    assert min(energies) > 0
    assert np.ptp(energies) < 1e-3 * energies[0]


@pytest.mark.parametrize("edges", [{}, {"left": "clamped", "top": "continuing"}])
def test_the_mirror_model_and_the_solver_agree_on_a_bare_plate(edges):
    specimen = replace(Specimen.as_drawn(small_site(size_mm=[260, 200], edges=edges)), faces_mm=(0.1,))
    points = (100.0, 70.0), (200.0, 150.0)
    solved = in_band(records(specimen, normal((22, 37)), normal(*points)))
    frequency_mhz = torch.fft.rfftfreq(480, SAMPLE_US).clamp(min=1e-4)
    spectra = mirror_spectra(specimen, torch.tensor(points), frequency_mhz, 500).sum(0).numpy()
    mirrored = in_band(np.fft.irfft(spectra * np.fft.rfft(pulse(480)))[:, :120])
    assert np.linalg.norm(solved - mirrored) < 0.35 * np.linalg.norm(solved)


def test_waves_leave_through_continuing_edges():
    def late_share(support):
        site = small_site()
        specimen = Specimen.as_drawn(replace(site, plate=replace(site.plate, edges=Edges(*[support] * 4))))
        trace = in_band(records(specimen, normal((22, 37)), normal((90, 70)), halves=HALVES[:1]))[0]
        return np.sum(trace[PULSE_HALF_SAMPLES + 35 :] ** 2) / np.sum(trace**2)

    assert late_share("continuing") < 0.005 < 0.5 < late_share("free")


@pytest.mark.parametrize("name", PARTS)
def test_each_part_casts_a_shadow(name):
    def first_arrival(extra):
        specimen = Specimen.as_drawn(small_site(extra, size_mm=[150, 240]))
        trace = in_band(records(specimen, normal((30, 60)), normal((95, 60)), 70, halves=HALVES[:1]))[0]
        return np.sum(trace[: PULSE_HALF_SAMPLES + 15] ** 2)

    assert 0 < first_arrival(PARTS[name]) < 0.7 * first_arrival("")


def test_a_solve_states_its_cost_and_is_then_cached(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("AEZONE_CACHE", str(tmp_path))
    job = Job(Specimen.as_drawn(small_site()), normal((90, 70)), HIGHEST_MHZ, 150)
    (first,) = library.solve([job], "Solving")
    assert "min and" in capsys.readouterr().err
    (again,) = library.solve([replace(job)], "Solving")
    assert capsys.readouterr().err == ""
    assert np.array_equal(first.responses, again.responses)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:100])
    assert np.array_equal(library.solve([job], "Solving")[0].responses, first.responses)
    thicker = replace(job, specimen=replace(job.specimen, thickness_mm=2.2))
    assert not np.array_equal(library.solve([thicker], "Solving")[0].responses, first.responses)


def test_a_plate_that_cannot_fit_in_memory_is_refused_at_once():
    specimen = Specimen.as_drawn(small_site(size_mm=[40_000, 30_000]))
    with pytest.raises(UserError, match=r"needs \d+ GB.*continuing"):
        library.solve([Job(specimen, normal((90, 70)), 0.5, 600)], "Solving")
