from dataclasses import replace

import numpy as np
import pytest
import soundfile
from nptdms import ChannelObject, TdmsChannel, TdmsWriter

from firmware_bridge.hit_file import load_hits, save_hits
from tests import instruments
from tests.instruments import SAVED_AS, burst, write_tradb
from tests.models import make_hits
from zone_training.importers import capture, cutting

tool = instruments.tool
TABLE = "time_s,zone,kind,x_mm,y_mm\n1.5,Träger,crack,1200.25,-3.5\n16.187234,2,,20,30\n"


@pytest.fixture
def recording(tool):
    """Five hits. The second has a weak one right behind it, and the last two are alike."""
    peaks = {1.5: 1000, 16.187228: 1000, 16.1907: 50, 30.21: 1000, 30.23: 900}
    write_tradb("a.tradb", [(time_s, 1, 32, burst(peak=peak)) for time_s, peak in peaks.items()])
    return "a.tradb"


@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_a_label_table_gives_the_same_labels_however_it_was_saved(tool, recording, saved_as):
    change, encoding = SAVED_AS[saved_as]
    hits = tool.imported(recording, "--labels", tool.write("l.csv", change(TABLE), encoding))
    assert (hits.zone.tolist(), hits.kind.tolist()) == (["Träger", "2"], ["crack", ""])
    assert hits.xy_mm.tolist() == [[1200.25, -3.5], [20, 30]] and "Left out 3 hits" in tool.said


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_never_misread(tool, recording, encoding):
    tool.write("l.csv", TABLE, encoding)
    assert "--encoding" in tool.import_refusal(recording, "--labels", "l.csv")
    assert tool.imported(recording, "--labels", "l.csv", "--encoding", encoding).zone[0] == "Träger"


@pytest.mark.parametrize(
    ("table", "zones"),
    [
        ("Lead breaks of May\n\n Hit , ZONE ,notes\n2,A,soft\n5,B,\n", ["", "A", "", "", "B"]),
        ("index,zone\n0,A\n2,B\n", ["A", "", "B", "", ""]),
        ("index,zone\n5,A\n", ["", "", "", "", "A"]),
        ("Time [s],zone\n16.2,A\n", ["", "A", "", "", ""]),
        ("start_s,end_s,zone\n10,20,A\n30,31,B\n", ["", "A", "A", "B", "B"]),
        ("file,zone\nC:\\tests\\A.pridb,A\n", ["A"] * 5),
        ("cluster,zone,hit\n1,A,\n2,,\n1,,1\n1,B,2\n2,,3\n1,,4\n", ["A", "B", "", "A", ""]),
        ("hit,zone\n1,'=A\n2,<script>\n3,a/b#c\n4,007\n5,NA\n", ["=A", "<script>", "a/b#c", "007", "NA"]),
    ],
)
def test_rows_find_their_hits(tool, recording, table, zones):
    hits = tool.imported(recording, "--labels", tool.write("l.csv", table), "--keep-unlabelled")
    assert hits.zone.tolist() == zones


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("hit,zoen\n1,A\n", "unknown column 'zoen'; did you mean 'zone'?"),
        ("hit,x,y\n1,2,3\n", "did you mean 'x_mm'?"),
        ("time (ms),zone\n1500,A\n", "did you mean 'time_s'?"),
        ("zone\nA\n", "which hit a row is for"),
        ("hit,zone\n0,A\n", "line 2: there is no hit 0"),
        ("index,zone\n1,A\n", "from 0 or from 1"),
        ("hit,zone\n1,A\n1,B\n", "line 3: its zone differs from that of line 2"),
        ("hit,time_s,zone\n1,16.187228,A\n", "is the table for other recordings?"),
        ("time_s,zone\n9.25,A\n", "the nearest is at 16.187228"),
        ("time_s,zone\n30.2,A\n", "give all digits"),
        ("file,zone\nb.tradb,A\n", "'b.tradb' is not among the files"),
        ("hit;x_mm;y_mm\n1;1.200;3,5\n", "x_mm '1.200' may have a thousands separator"),
        ("hit,x_mm,y_mm\n1,12,5,30,5\n", "more cells than the header"),
        ("hit,x_mm,y_mm\n1,12,\n", "only one of x_mm and y_mm"),
        ('hit,zone\n1,"A\n2,B\n', "quotation mark"),
        ("hit,zone\n1,\n", "none of its rows has a label"),
    ],
)
def test_a_faulty_table_is_refused_by_line_or_by_name(tool, recording, table, message):
    assert message in tool.import_refusal(recording, "--labels", tool.write("l.csv", table))
    assert "l.csv: " in tool.said


def test_a_time_that_two_recordings_share_needs_the_file(tool, recording):
    write_tradb("b.tradb", [(1.5, 1, 32, burst())])
    both = (recording, "b.tradb", "--labels", "l.csv", "--keep-unlabelled")
    tool.write("l.csv", "time_s,zone\n1.5,A\n")
    assert "add a column 'file'" in tool.import_refusal(*both)
    tool.write("l.csv", "file,time_s,zone\nb,1.5,A\n")
    assert tool.imported(*both).zone.tolist() == [""] * 5 + ["A"]


def test_folders_give_labels_and_a_table_among_them_is_no_recording(tool):
    for seed, name in enumerate(["in/crack/10/a.npy", "in/crack/2/a.npy", "in/impact/2/a.npy"]):
        np.save(tool.write(name, ""), burst(seed=seed))
    options = ("in", "--sample-rate-hz", 1e6, "--volts-per-count", 1)
    hits = tool.imported(*options, "--folder-labels", "kind/zone")
    assert (hits.kind.tolist(), hits.zone.tolist()) == (["crack", "crack", "impact"], ["2", "10", "2"])
    assert (
        len(tool.imported(*options, "--labels", tool.write("in/l.csv", "file,zone\nimpact/2/a.npy,X\n"))) == 1
    )
    assert "several files" in tool.import_refusal(
        *options, "--labels", tool.write("in/l.csv", "file,zone\na,X\n")
    )


def test_a_hit_file_keeps_all_that_a_table_or_drop_does_not_change(tool):
    delays_s, xy_mm = np.array([[0, 1e-5], [2e-5, 0], [0, 0]]), np.array([[1, 2], [np.nan] * 2, [5, 6]])
    hits = replace(make_hits(3, channels=2), channel_delay_s=delays_s, xy_mm=xy_mm, time_s=np.arange(3.0))
    save_hits("a.npz", hits)
    again = tool.imported("a.npz", "--labels", tool.write("l.csv", "hit,zone\n2,X\n"), "--drop", 3)
    assert again.acquisition == hits.acquisition and again.zone.tolist() == ["A", "X"]
    for name in ("waveforms", "channel_delay_s", "xy_mm", "time_s"):
        np.testing.assert_array_equal(getattr(again, name), getattr(hits, name)[:2])
    assert "one of the files to import" in tool.refusal("import", "a.npz", "-o", "a.npz")


def test_every_burst_of_a_continuous_record_is_cut_once_wherever_the_blocks_end(tool, monkeypatch):
    rng = np.random.default_rng(0)
    for _ in range(8):
        monkeypatch.setattr(cutting, "_BLOCK_SAMPLES", int(rng.integers(100, 5000)))
        starts = np.cumsum(rng.integers(2500, 6000, 10))
        counts = np.rint(rng.normal(500, 3, (starts[-1] + 3000, 2))).astype(np.int16)
        for start in starts:
            counts[start : start + 800, rng.integers(2)] += burst(800, 0)
        soundfile.write("a.wav", counts, 1_000_000)
        hits = tool.imported("a.wav", "--volts-per-count", 1e-6, "--cut", "--samples", 256)
        np.testing.assert_allclose(hits.time_s * 1e6, starts + 1)
        assert hits.acquisition.pretrigger == 32 and 25 < hits.acquisition.threshold_db < 28
        assert (
            np.abs(hits.waveforms[:, :, :32]).max() < 25 < np.abs(hits.waveforms[:, :, 32]).max(axis=1).min()
        )
    refusal = tool.import_refusal("a.wav", "--volts-per-count", 1e-6, "--cut", "--threshold-db", 90)
    assert "lower --threshold-db" in refusal


def test_a_record_past_the_limit_points_to_cut(tool):
    np.save("a.npy", np.zeros(2**20 + 1, np.int16))
    assert "--cut" in tool.import_refusal("a.npy", "--sample-rate-hz", 1e6, "--volts-per-count", 1)


def test_input_past_a_limit_is_refused_before_its_end_is_read(tool, monkeypatch):
    options = ("--sample-rate-hz", 1e6, "--volts-per-count", 1)
    monkeypatch.setattr(capture, "MAX_SAMPLES", 1000)
    assert "--cut" in tool.import_refusal(tool.write("a.csv", "0.5\n" * 100_000 + "junk\n"), *options)
    np.save("wide.npy", np.full((2, 17, 20), np.nan))
    assert "17 channels" in tool.import_refusal("wide.npy", "--axes", "hits,channels,samples", *options)
    monkeypatch.setattr(capture, "MAX_UNPACKED_BYTES", 1000)
    np.save("many.npy", np.full((20, 20), np.nan))
    assert "take fewer" in tool.import_refusal("many.npy", *options)


@pytest.mark.parametrize("segments", [1, 300])
def test_cutting_a_tdms_file_does_not_read_a_chunk_again_for_each_hit(tool, monkeypatch, segments):
    counts = np.tile(np.pad(burst(peak=5000), (1000, 1744)), 100)
    with TdmsWriter("a.tdms") as writer:
        for part in np.array_split(counts, segments):
            writer.write_segment(
                [ChannelObject("g", "ai", part, {"wf_increment": 1e-6, "unit_string": "uV"})]
            )
    reads, read = [], TdmsChannel.read_data
    monkeypatch.setattr(TdmsChannel, "read_data", lambda *given: reads.append(given) or read(*given))
    hits = tool.imported("a.tdms", "--cut", "--threshold-db", 40, "--samples", 256, "--pretrigger", 33)
    np.testing.assert_allclose(hits.waveforms[:, 0] * 1e6, [burst(peak=5000)] * 100, atol=1e-2)
    assert len(reads) <= 3


def test_a_folder_gives_each_recording_once_in_natural_order_and_never_the_output(tool):
    (tool.folder / "in" / "deep").mkdir(parents=True)
    for name, level in (("10", 2), ("9", 1), ("deep/1", 3)):
        np.save(f"in/{name}.npy", np.full(8, level))
    (tool.folder / "in" / "link.npy").symlink_to("9.npy")
    for _ in range(2):
        tool.run(
            "import",
            "in/deep/..",
            "in/9.npy",
            "--sample-rate-hz",
            1,
            "--volts-per-count",
            1,
            "-o",
            "in/a.npz",
        )
        assert load_hits("in/a.npz").waveforms[:, 0, 0].tolist() == [1, 2, 3]
    assert "one of the files to import" in tool.refusal("import", "in/a.npz", "-o", "in/a.npz")
