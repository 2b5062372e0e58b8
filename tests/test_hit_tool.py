import csv
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import vallenae
from matplotlib.image import imread

from firmware_bridge.hit_file import load_hits, save_hits
from tests import instruments
from tests.instruments import volts
from tests.models import make_bundle, make_hits
from tests.rig import wait_for
from zone_training.hit_tool import measures
from zone_training.hit_tool.findings import find_faults
from zone_training.hit_tool.sheets import as_text, as_typed
from zone_training.importers import mapped

tool = instruments.tool
ROOT = Path(__file__).parent.parent
NAMES = ("=SUM(A1)", "<script>$x^$", 'a/b#c, "ü"')


def faults(hits):
    return {finding.title: finding.rows.tolist() for finding in find_faults(hits, measures.features(hits))}


def table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def old_store(tool):
    """Five hits with waveforms, as the first release stored them."""
    shutil.unpack_archive(ROOT / "tests" / "fixtures" / "store-v1.zip", "state #1")
    return "state #1"


def edit_store(folder, script):
    with closing(sqlite3.connect(Path(folder, "store.sqlite"))) as database:
        database.executescript(script)


def test_a_sound_set_has_no_findings_and_each_planted_fault_is_found():
    hits = make_hits(30)
    assert faults(hits) == {}
    waveforms, zone = hits.waveforms, hits.zone
    waveforms[3] = np.clip(waveforms[3] * 5, -2500, 2500)
    waveforms[6] = np.roll(waveforms[6], -100)
    waveforms[9] = waveforms[0]
    waveforms[12] = make_hits(1, amplitude_db=46).waveforms[0]
    zone[20] = "A"
    expected = {"Clipped": [3], "Late trigger": [6, 12], "Repeated": [9], "Wrong zone?": [20]}
    assert faults(hits) == expected


def test_dead_channels_thin_zones_twin_spellings_and_a_wrong_scale_are_found():
    hits = make_hits(9, ("A", "a", "B"), channels=2)
    hits.waveforms[4, 1] = 0
    found = faults(replace(hits, acquisition=replace(hits.acquisition, volts_per_count=1e-9)))
    assert (
        found["Flat channel"] == [4]
        and len(found["Too quiet"]) == 9
        and {"Thin zones", "Spelling"} <= set(found)
    )


def test_labels_that_the_waveforms_cannot_check_are_not_accused():
    hits = make_hits(60)
    assert faults(replace(hits, zone=np.random.default_rng(0).permutation(hits.zone))) == {"Not checked": []}


@pytest.mark.parametrize("samples", [2, 1024])
def test_show_prints_a_summary_and_draws_any_names(tool, samples):
    hits = make_hits(6, NAMES)
    uncalibrated = replace(hits.acquisition, pretrigger=None, calibrated=False)
    save_hits("set.npz", replace(hits, waveforms=hits.waveforms[..., :samples], acquisition=uncalibrated))
    out = tool.run("show", "set.npz", "--hit", 2)
    assert "6 hits, 1 channel" in out and "<script>$x^$ (2)" in out and "(uncalibrated)" in out
    assert imread("set.png").std() > 0.1
    assert "has hits 1 to 6" in tool.refusal("show", "set.npz", "--hit", 7)


def test_names_stay_text_in_csv_and_come_back_as_labels(tool):
    hits = make_hits(6, NAMES)
    save_hits("a.npz", hits)
    make_bundle("model.aez", NAMES)
    tool.run("export", "a.npz", "--bundle", "model.aez", "-o", "a.csv")
    rows = table("a.csv")
    assert [row["zone"] for row in rows[:3]] == ["'=SUM(A1)", *NAMES[1:]]
    assert all(row["model_zone"] == row["zone"] for row in rows)
    assert float(rows[0]["amplitude_db"]) == pytest.approx(70, abs=0.1)
    save_hits("bare.npz", replace(hits, zone=None))
    assert tool.imported("bare.npz", "--labels", "a.csv").zone.tolist() == hits.zone.tolist()


def test_no_name_is_written_as_a_formula_and_every_name_reads_back():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        name = "".join(rng.choice(list("'=+-@\t\ra1"), rng.integers(1, 5)))
        assert as_text(name)[0] not in "=+-@\t\r" and as_typed(as_text(name)) == name


def test_a_running_nodes_store_exports_whole(rig, tool):
    hits = make_hits(12, channels=2)
    rig.emulate(hits)
    node = rig.node()
    wait_for(lambda: len(node.logged("hit")) == 12 and rig.rows("hits") == 12)
    tool.run("export", rig.state, "-o", "a.csv")
    fields = ("id", "zone")
    assert [[row[name] for name in fields] for row in table("a.csv")] == [
        [hit[name] for name in fields] for hit in node.logged("hit")
    ]
    tool.run("export", rig.state / "store.sqlite", "-o", "a.npz")
    exported = load_hits("a.npz")
    np.testing.assert_array_equal(exported.waveforms, hits.waveforms)
    assert exported.acquisition == hits.acquisition and exported.zone is None
    tool.run("export", rig.state, "--node-labels", "-o", "a.npz")
    assert load_hits("a.npz").zone.tolist() == hits.zone.tolist()


def test_a_period_and_pruned_waveforms_are_respected(tool, old_store):
    edit_store(
        old_store,
        "UPDATE hits SET time_s = 86400 * (20000 + number), zone = '=A';"
        "DELETE FROM waveforms WHERE hit = 2; DELETE FROM evidence WHERE hit = 2",
    )
    tool.run("export", old_store, "--since", "2024-10-06", "--until", "2024-10-08T02:00+02:00", "-o", "a.csv")
    assert [(row["time"][:10], row["zone"]) for row in table("a.csv")] == [
        ("2024-10-06", "'=A"),
        ("2024-10-07", "'=A"),
    ]
    assert "4 hits" in tool.run("export", old_store, "-o", "a.npz") and "of 1 hit" in tool.said
    tool.run("export", old_store, "-o", "a.pridb")
    with vallenae.io.PriDatabase("a.pridb") as pridb:
        records = list(pridb.iread_hits())
        assert [marker.data for marker in pridb.iread_markers()] == ["2024-10-05 00:00:00", "zone =A"]
    assert [(record.time / 86400, record.trai) for record in records] == [
        (0, 1),
        (1, None),
        (2, 2),
        (3, 3),
        (4, 4),
    ]
    assert records[1].amplitude == pytest.approx(records[0].amplitude, rel=0.05)
    assert "write a time as" in tool.refusal("export", old_store, "--since", "01/02/2027", "-o", "b.csv")
    assert "no hits in that period" in tool.refusal(
        "export", old_store, "--until", "2020-01-01", "-o", "b.npz"
    )


def test_what_cannot_be_exported_gets_a_message(tool, old_store):
    assert "must end in" in tool.refusal("export", old_store, "-o", "a.xlsx")
    assert "no such store" in tool.refusal("export", "nowhere", "-o", "a.csv")
    assert "as a node's store" in tool.refusal(
        "export", tool.write("junk.sqlite", "junk" * 99), "-o", "a.csv"
    )
    tool.write("mine.tradb", "an instrument's own")
    assert "mine.tradb exists" in tool.refusal("export", old_store, "-o", "mine.pridb")
    edit_store(old_store, "PRAGMA user_version = 99")
    assert "newer" in tool.refusal("export", old_store, "-o", "a.csv")


@pytest.mark.parametrize("is_float", [False, True])
def test_vallenae_reads_back_waveforms_and_features(tool, is_float):
    hits = replace(
        make_hits(3, channels=2), time_s=np.array([1.5, 2.5, 9]), channel_delay_s=np.tile([1e-5, 0], (3, 1))
    )
    if is_float:
        settings = replace(hits.acquisition, volts_per_count=1, calibrated=False)
        hits = replace(hits, waveforms=volts(hits).astype(np.float32), acquisition=settings)
    save_hits("a.npz", hits)
    tool.run("export", "a.npz", "-o", "out/a.tradb")
    with vallenae.io.PriDatabase("out/a.pridb") as pridb, vallenae.io.TraDatabase("out/a.tradb") as tradb:
        records = list(pridb.iread_hits())
        assert [record.channel for record in records] == [2, 1] * 3
        for at, record in enumerate(records):
            data = tradb.read_wave(record.trai)[0]
            np.testing.assert_allclose(data, volts(hits)[at // 2, record.channel - 1], atol=1e-7)
            assert record.amplitude == pytest.approx(np.abs(data).max(), rel=1e-4)
            assert record.energy == pytest.approx(vallenae.features.energy(data, 2_000_000), rel=1e-4)
            assert record.counts == vallenae.features.counts(data, record.threshold)
    again = tool.imported("out/a.pridb")
    assert replace(again.acquisition, volts_per_count=0) == replace(hits.acquisition, volts_per_count=0)
    np.testing.assert_allclose(again.channel_delay_s, hits.channel_delay_s, atol=1e-9)
    np.testing.assert_allclose(again.time_s, hits.time_s)


@pytest.mark.parametrize("dtype", ["<i2", ">i4", "<f8"])
def test_a_hit_file_left_on_disk_gives_what_it_gives_in_memory(tool, monkeypatch, dtype):
    hits = make_hits(30, channels=2)
    hits.waveforms[3] = np.clip(hits.waveforms[3] * 5, -2500, 2500)
    hits.waveforms[9] = hits.waveforms[0]
    times_s = np.random.default_rng(0).permutation(30) + 1.0
    save_hits("a.npz", replace(hits, waveforms=hits.waveforms.astype(dtype), time_s=times_s))

    def results(name):
        tool.run("export", "a.npz", "-o", f"{name}.csv")
        tool.run("export", "a.npz", "-o", f"{name}.tradb")
        again = [tool.imported(path).waveforms.tolist() for path in ("a.npz", f"{name}.tradb")]
        with mapped.open_hits(Path("a.npz"), Path("new/folder/b.png")) as opened:
            kept = type(opened.waveforms), opened.waveforms.dtype
            return kept, table(f"{name}.csv"), again, faults(opened), opened[::7].waveforms.tolist()

    (_, read_as), *expected = results("memory")
    monkeypatch.setattr(mapped, "_LEAST_PARKED_BYTES", 0)
    monkeypatch.setattr(mapped, "_REGION_VALUES", 10_000)
    assert results("disk") == ((mapped.Mapped, read_as), *expected)
    assert expected[2] == {"Clipped": [3], "Repeated": [9]}


def test_a_hit_file_left_on_disk_is_drawn_and_checked_like_any_other(tool, monkeypatch):
    monkeypatch.setattr(mapped, "_LEAST_PARKED_BYTES", 0)
    hits = make_hits(8)
    floats = hits.waveforms.astype(np.float32)
    save_hits("a.npz", replace(hits, waveforms=floats))
    assert "Picture" in tool.run("show", "a.npz", "--hit", 2)
    whole = bytearray(Path("a.npz").read_bytes())
    whole[20_000] ^= 1
    Path("a.npz").write_bytes(whole)
    assert "damaged" in tool.refusal("export", "a.npz", "-o", "a.csv")
    floats[4, 0, 9] = np.nan
    save_hits("a.npz", replace(hits, waveforms=floats))
    assert "first in hit 5" in tool.refusal("export", "a.npz", "-o", "a.csv")


def test_without_the_train_extra_csv_and_hit_files_export_and_the_rest_says_what_to_install(tool, old_store):
    script = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
sys.modules.update(dict.fromkeys("scipy pandas matplotlib sklearn vallenae soundfile torch tqdm".split()))
from zone_training.hit_tool.cli import main
store = sys.argv[1]
for source, output in [(store, "a.csv"), (store, "a.npz"), ("a.npz", "b.csv"), ("a.npz", "a.pridb")]:
    print("status", main(["export", source, "-o", output]))
print("status", main(["show", "a.npz"]))
"""
    result = subprocess.run(
        [sys.executable, "-c", script, old_store], capture_output=True, text=True, check=True
    )
    assert re.findall(r"status (\d)", result.stdout) == list("00010")
    assert 'needs vallenae; in a clone, run pip install ".[train]"' in result.stderr


def test_the_python_examples_of_the_docs_run(tool, capsys):
    save_hits("field.npz", make_hits(3))
    make_bundle("model.aez")
    names = {}
    for page in ("python.md", "formats.md"):
        for example in re.findall(
            r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL
        ):
            exec(example, names)
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[:3]] == ["A", "B", "C"]
    assert len(load_hits("hits.npz")) == 4 and len(load_hits("located.npz")) == 3
