import subprocess
import sys

import pytest

from edge.boards import PROFILES, board_for, board_names, load_board
from edge.node.config import load_config
from export.cli import main as export


@pytest.mark.parametrize(
    ("device_model", "is_64_bit", "name"),
    [
        ("Raspberry Pi Zero 2 W Rev 1.0\0", True, "pi-zero-2w"),
        ("Raspberry Pi 3 Model B Plus Rev 1.3\0", True, "pi3"),
        ("Raspberry Pi Compute Module 4 Rev 1.1\0", True, "pi4"),
        ("Raspberry Pi 5 Model B Rev 1.0\0", True, "pi5"),
        ("Raspberry Pi 4 Model B Rev 1.5\0", False, "32-bit"),
        ("Radxa ROCK 5B\0", True, "generic"),
        ("", True, "generic"),
    ],
)
def test_a_board_is_known_by_its_device_tree_and_pointer_width(device_model, is_64_bit, name):
    assert board_for(device_model, is_64_bit) == load_board(name)


def test_the_help_names_every_board(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    with pytest.raises(SystemExit):
        export(["--help"])
    text = capsys.readouterr().out
    assert [name for name in board_names() if name not in text] == []


def test_the_example_settings_load_and_a_board_sets_the_store_limit():
    config = load_config(PROFILES / "node.toml.example", {"board": "pi5"})
    assert (str(config.state_folder), config.store_limit_bytes) == ("/var/lib/aezone", 4_000_000_000)


def analyze(*arguments):
    done = subprocess.run(
        ["systemd-analyze", *arguments, PROFILES / "aezone.service"], capture_output=True, text=True
    )
    return done.returncode, done.stderr


def test_systemd_finds_no_fault_in_the_unit():
    status, complaints = analyze("verify")
    assert (status, "aezone" in complaints) == (0, False), complaints


def test_systemd_rates_the_unit_as_well_confined():
    assert analyze("security", "--offline=true", "--threshold=20")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--wheels", "."], "is no wheel folder"),
        (["--python", "./gone"], "cannot run ./gone"),
        (["--wheels"], "--wheels needs a value"),
        (["--wheel", "."], "unknown option --wheel"),
    ],
)
def test_a_mistake_stops_the_install_script_before_it_writes(arguments, message, tmp_path):
    command = [PROFILES / "install.sh", "--root", tmp_path / "root", "--python", sys.executable, *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert message in done.stderr
