"""Debian's Python for an ARM board, unpacked into a folder and run under qemu. Nothing is installed."""

import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class System:
    title: str
    architecture: str  # Debian's name
    triplet: str
    bits: int
    qemu: tuple[str, ...]
    cpu_part: str
    cpu_features: str
    packages: tuple[str, ...]
    runtimes: tuple[str, ...]


SYSTEMS = {
    "cortex-a53": System(
        title="Cortex-A53, 64-bit",
        architecture="arm64",
        triplet="aarch64-linux-gnu",
        bits=64,
        qemu=("qemu-aarch64-static", "-cpu", "cortex-a53"),
        cpu_part="0xd03",
        cpu_features="fp asimd evtstrm crc32 cpuid",
        packages=("python3", "libstdc++6"),
        runtimes=("onnx", "tflite"),
    ),
    "armv7": System(
        title="Cortex-A7, 32-bit",
        architecture="armhf",
        triplet="arm-linux-gnueabihf",
        bits=32,
        qemu=("qemu-arm-static", "-cpu", "cortex-a7"),
        cpu_part="0xc07",
        cpu_features="half thumb fastmult vfp edsp neon vfpv3 tls vfpv4 idiva idivt vfpd32",
        packages=("python3", "python3-numpy", "libatomic1", "libstdc++6"),
        runtimes=("tflite",),
    ),
}


def install_node(system: System, folder: Path) -> Path:
    """Run the board's own offline installation under emulation. Returns the folder of its commands."""
    python = unpack_python(system, folder / "debian")
    boards = CHECKOUT / "boards"
    run(boards / "fetch-wheels.sh", folder / "wheels", system.bits)
    # pip takes manylinux wheels for ARMv7 only if Python's own file is an ARM binary, and ours is a script.
    for wheel in (folder / "wheels").glob("*-manylinux*_armv7l.whl"):
        wheel.rename(wheel.with_name(wheel.name.rpartition("-")[0] + "-linux_armv7l.whl"))
    run(boards / "install.sh", "--wheels", folder / "wheels", "--python", python, "--root", folder / "root")
    return folder / "root/opt/aezone/current/bin"


def unpack_python(system: System, root: Path) -> Path:
    apt = root / "apt"
    for name in ("lists/partial", "archives/partial"):
        (apt / name).mkdir(parents=True)
    (apt / "status").touch()
    settings = {
        "APT::Architecture": system.architecture,
        "APT::Architectures": system.architecture,
        "Debug::NoLocking": "true",
        "Dir::Cache": apt,
        "Dir::State": apt,
        "Dir::State::status": apt / "status",
    }
    apt_get = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
    run(*apt_get, "update")
    run(*apt_get, "install", "--download-only", "--no-install-recommends", *system.packages)
    for package in sorted(apt.glob("archives/*.deb")):
        run("dpkg", "-x", package, root)
    # The runtimes pick their kernels from this file, and crash on the host's.
    (root / "proc").mkdir(exist_ok=True)
    cpu = (
        f"Features\t: {system.cpu_features}\nCPU implementer\t: 0x41\n"
        f"CPU architecture: {8 if system.bits == 64 else 7}\nCPU variant\t: 0x0\n"
        f"CPU part\t: {system.cpu_part}\nCPU revision\t: 4\n\n"
    )
    (root / "proc/cpuinfo").write_text("".join(f"processor\t: {core}\n{cpu}" for core in range(4)))
    # Only an installed package would link BLAS and LAPACK into the library path.
    libraries = ":".join(f"{root}/usr/lib/{system.triplet}/{name}" for name in ("blas", "lapack"))
    qemu = shlex.join([*system.qemu, "-L", str(root), "-E", f"LD_LIBRARY_PATH={libraries}"])
    binary = shlex.quote(str((root / "usr/bin/python3").resolve()))
    # Told the name that it was called by, Python finds a virtual environment as it would on the board.
    launcher = root / "usr/bin/python3"
    launcher.unlink()
    launcher.write_text(f'#!/bin/sh\nexec {qemu} -0 "$0" {binary} "$@"\n')
    launcher.chmod(0o755)
    return launcher


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=1800)
    if done.returncode:
        raise SystemExit(f"{shlex.join(done.args)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout
