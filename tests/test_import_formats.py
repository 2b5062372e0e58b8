import random

import h5py
import MistrasDTA
import numpy as np
import pytest
import soundfile
from nptdms import ChannelObject, TdmsWriter
from scipy.io import savemat

from firmware_bridge.hits import Acquisition
from tests import instruments
from tests.instruments import SAVED_AS, SCOPE_LAYOUTS, burst, dta_bytes, scope_text, volts, write_tradb

tool = instruments.tool
SIGNAL = np.stack([burst(64, 20, seed=1), burst(64, 20, seed=2)]) / 1000
SETTINGS = ("--sample-rate-hz", 1e6, "--volts-per-count", 1)


@pytest.mark.parametrize("compression", [False, True])
def test_vallen_records_become_events_with_delays(tool, compression):
    one, two, three = burst(seed=1), burst(200, seed=2), burst(pretrigger=16, seed=3)
    write_tradb("a #1.tradb", [(1.00002, 1, 32, one), (1.0, 2, 32, two), (2.0, 2, 16, three)], compression)
    tool.write("a #1.pridb", "")
    hits = tool.imported("a #1.pridb", "a #1.tradb")
    assert hits.acquisition == Acquisition(2e6, 2e-6, 32, 40.0) and hits.waveforms.dtype == np.int16
    np.testing.assert_array_equal(hits.waveforms[0], [one, np.pad(two, (0, 56))])
    np.testing.assert_array_equal(hits.waveforms[1], [0 * one, np.pad(three, (16, 0))[:256]])
    np.testing.assert_allclose(hits.channel_delay_s, [[2e-5, 0], [0, 0]], atol=1e-9)
    np.testing.assert_allclose(hits.time_s, [1, 2])
    assert "1 of 2 hits lack a record" in tool.said
    assert len(tool.imported("a #1.tradb", "--complete")) == 1
    assert tool.imported("a #1.tradb", "--channel", 2).waveforms.shape == (2, 1, 256)
    assert len(tool.imported("a #1.tradb", "--event-window-s", 1e-5)) == 3
    shorter = tool.imported("a #1.tradb", "--pretrigger", 8, "--samples", 100)
    assert shorter.acquisition.pretrigger == 8 and (shorter.waveforms[0, 0] == one[24:124]).all()
    assert "already those at the sensor" in tool.import_refusal("a #1.tradb", "--gain-db", 34)
    assert "have channels 1, 2" in tool.import_refusal("a #1.tradb", "--channel", 3)
    assert "already cut" in tool.import_refusal("a #1.tradb", "--cut")


def test_one_very_long_record_does_not_set_the_length_of_all(tool):
    write_tradb("a.tradb", [(n, 1, 32, burst(9000 if n == 5 else 256)) for n in range(20)])
    assert tool.imported("a.tradb").samples == 256 and "--samples 9000 keeps" in tool.said
    assert tool.imported("a.tradb", "--samples", 9000).samples == 9000


def test_mistras_volts_are_those_of_the_reference_less_the_preamplifier(tool):
    (tool.folder / "a.DTA").write_bytes(dta_bytes([(1.5, 3, burst()), (1.50001, 5, burst(seed=1))]))
    hits = tool.imported("a.DTA")
    reference = [MistrasDTA.get_waveform_data(row)[1] for row in MistrasDTA.read_bin("a.DTA")[1]]
    np.testing.assert_allclose(volts(hits)[0] * 100, reference, rtol=1e-6)
    stated = hits.acquisition
    assert (stated.sample_rate_hz, stated.pretrigger, stated.threshold_db, stated.calibrated) == (
        5e6,
        32,
        45,
        True,
    )
    assert "3 is now 1, 5 is now 2" in tool.said


def test_a_mistras_file_with_unknown_features_or_a_lost_end_still_imports(tool):
    whole = dta_bytes([(n, 1, burst()) for n in range(3)], features=(1, 5, 6, 22))
    (tool.folder / "a.DTA").write_bytes(whole[:-100])
    assert len(tool.imported("a.DTA")) == 2 and "cut short" in tool.said


def test_a_mistras_scale_that_its_own_amplitudes_contradict_is_asked_for(tool):
    (tool.folder / "a.DTA").write_bytes(dta_bytes([(1, 1, burst())], amplitude_error_db=-14))
    assert "+14 dB" in tool.import_refusal("a.DTA") and "--volts-per-count" in tool.said
    assert volts(tool.imported("a.DTA", "--volts-per-count", 1e-6, "--gain-db", 0)).max() == pytest.approx(
        1e-3
    )


@pytest.mark.parametrize("change", [str, lambda text: text.replace(".", ",").replace("\n", "\r\n")])
def test_aewin_files_of_one_moment_become_one_hit(tool, change):
    tool.write("w/p_1_1.csv", change(instruments.aewin_text(1, 8.00001, SIGNAL[0])))
    tool.write("w/p_2_1.csv", change(instruments.aewin_text(2, 8.0, SIGNAL[1], ["DATA TYPE: WAVEFORM"])))
    hits = tool.imported("w")
    assert hits.acquisition == Acquisition(5e6, 1, calibrated=False) and "uncalibrated" in tool.out
    np.testing.assert_allclose(hits.waveforms, [SIGNAL], atol=1e-6)
    np.testing.assert_allclose(hits.channel_delay_s, [[1e-5, 0]])
    calibrated = tool.imported("w", "--gain-db", 40)
    assert calibrated.acquisition.calibrated and volts(calibrated).max() == pytest.approx(0.01)


def test_an_aewin_file_that_lost_its_end_is_refused(tool):
    tool.write("a.txt", instruments.aewin_text(1, 1, SIGNAL[0])[:-50])
    assert "its header says 64" in tool.import_refusal("a.txt")


@pytest.mark.parametrize("saved_as", [*SAVED_AS, "cp1252"])
@pytest.mark.parametrize("layout", SCOPE_LAYOUTS)
def test_an_oscilloscope_file_gives_the_same_record_however_it_was_saved(tool, layout, saved_as):
    change, encoding = SAVED_AS.get(saved_as, (instruments.european, saved_as))
    hits = tool.imported(tool.write("scope.csv", change(scope_text(layout, SIGNAL)), encoding))
    assert hits.acquisition == Acquisition(1e6, 1, 20, calibrated=False)
    np.testing.assert_allclose(hits.waveforms[0], SIGNAL[:1] if "side" in layout else SIGNAL, atol=1e-6)


def test_tektronix_files_of_one_acquisition_become_one_hit(tool):
    for number in (1, 2):
        text = scope_text("tektronix-side", SIGNAL[::-1] if number == 2 else SIGNAL)
        tool.write(f"F0000CH{number}.CSV", text.replace("CH1", f"CH{number}").upper())
    np.testing.assert_allclose(tool.imported(".").waveforms, [SIGNAL], atol=1e-6)


def test_times_that_a_spreadsheet_cut_to_three_digits_still_give_the_rate(tool):
    rows = [f"{(at - 500) * 2e-7:.2E};{at % 7}".replace(".", ",") for at in range(20_000)]
    hits = tool.imported(tool.write("a.csv", "\n".join(["Time (s);CH1 (V)", *rows])))
    assert (hits.acquisition.sample_rate_hz, hits.acquisition.pretrigger) == (5e6, 500)


def test_the_time_may_be_in_any_column_beside_one_of_remarks(tool):
    rows = [f"{value},fine,{at}" for at, value in enumerate(SIGNAL[0])]
    hits = tool.imported(tool.write("a.csv", "\n".join(["CH1 (V),remark,Time (ms)", *rows])))
    assert hits.acquisition.sample_rate_hz == 1000
    np.testing.assert_allclose(hits.waveforms[0], SIGNAL[:1], atol=1e-6)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda lines: lines[:30] + lines[31:], "rows are missing"),
        (lambda lines: [*lines[:30], "7.0,∞,1", *lines[31:]], "line 31, column 2: '∞'"),
        (lambda lines: [*lines[:40], "#VALUE!,1,1", *lines[41:]], "line 41, column 1"),
        (lambda lines: lines[3:], "if those are seconds, give --sample-rate-hz 1"),
        (lambda lines: [lines[0], "(us),(A),(A)", *lines[2:]], "--volts-per-count"),
        (lambda lines: ["Frequency,A,B", "(kHz),(dB),(dB)", *lines[2:]], "a spectrum"),
        (lambda lines: lines[:2], "no waveform"),
    ],
)
def test_a_faulty_oscilloscope_file_gets_the_cause(tool, spoil, message):
    tool.write("a.csv", "\n".join(spoil(scope_text("picoscope", SIGNAL).splitlines())))
    assert message in tool.import_refusal("a.csv")


@pytest.mark.parametrize(("subtype", "full_scale"), [("PCM_16", 2**15), ("PCM_24", 2**23), ("FLOAT", 1)])
def test_a_wav_needs_its_scale_and_then_gives_its_own_counts(tool, subtype, full_scale):
    soundfile.write("a.wav", SIGNAL.T / 2, 192_000, subtype)
    assert "a.wav: it states no scale; give --volts-per-count" in tool.import_refusal("a.wav")
    hits = tool.imported("a.wav", "--volts-per-count", 2 / full_scale)
    assert hits.acquisition.sample_rate_hz == 192_000
    np.testing.assert_allclose(volts(hits), [SIGNAL], atol=1e-4)
    assert "it states 192000" in tool.import_refusal("a.wav", *SETTINGS)


def test_tdms_gives_its_rate_and_unit_or_asks_for_them(tool):
    for name, properties in (
        ("a", {"wf_increment": 2e-6, "unit_string": "mV"}),
        ("bare", {"wf_increment": 1.0}),
    ):
        with TdmsWriter(f"{name}.tdms") as writer:
            writer.write_segment([ChannelObject("g", f"ai{n}", SIGNAL[n] * 1000, properties) for n in (0, 1)])
    hits = tool.imported("a.tdms")
    assert hits.acquisition.sample_rate_hz == 5e5
    np.testing.assert_allclose(volts(hits), [SIGNAL], atol=1e-6)
    assert "--sample-rate-hz" in tool.import_refusal("bare.tdms") and "--volts-per-count" in tool.said


def test_a_matlab_time_column_is_no_channel_and_gives_no_rate(tool):
    savemat("a.mat", {"data": np.column_stack([np.arange(64) * 1e-6, SIGNAL.T])})
    assert "--sample-rate-hz 1e+06" in tool.import_refusal("a.mat")
    np.testing.assert_allclose(tool.imported("a.mat", *SETTINGS).waveforms, [SIGNAL], atol=1e-6)


def test_matlab_arrays_are_chosen_and_laid_out_by_options(tool):
    columns = np.random.default_rng(0).normal(size=(64, 20))
    savemat("a.mat", {"test": {"hits": columns}, "other": SIGNAL, "Fs": 2e6, "note": "text"})
    assert "test.hits, other" in tool.import_refusal("a.mat")
    options = ("--variable", "test.hits", "--volts-per-count", 1)
    assert "--axes" in tool.import_refusal("a.mat", *options)
    hits = tool.imported("a.mat", *options, "--axes", "samples,hits")
    assert hits.acquisition.sample_rate_hz == 2e6
    np.testing.assert_allclose(hits.waveforms[:, 0], columns.T, atol=1e-6)


def test_a_matlab_file_of_version_7_3_keeps_matlabs_axes(tool):
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file["data"], file["fs"] = SIGNAL, [[1e6]]  # MATLAB's 64 × 2, stored the other way round
    with (tool.folder / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    np.testing.assert_allclose(tool.imported("a.mat", "--volts-per-count", 1).waveforms, [SIGNAL], atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((64,), (1, 1, 64)), ((64, 2), (1, 2, 64)), ((20, 64), (20, 1, 64)), ((3, 2, 64), (3, 2, 64))],
)
def test_numpy_arrays_of_a_plain_shape_need_no_axes(tool, shape, expected):
    np.save("a.npy", np.random.default_rng(0).normal(size=shape))
    assert tool.imported("a.npy", *SETTINGS).waveforms.shape == expected


def test_a_table_with_a_row_per_hit_imports_with_axes(tool):
    rows = np.random.default_rng(0).normal(size=(5, 64))
    np.savetxt("a.csv", rows, delimiter=",")
    assert "--axes" in tool.import_refusal("a.csv", *SETTINGS)
    hits = tool.imported("a.csv", *SETTINGS, "--axes", "hits,samples")
    np.testing.assert_allclose(hits.waveforms[:, 0], rows, atol=1e-6)


def test_numpy_arrays_with_objects_or_nans_are_refused(tool):
    np.save("objects.npy", np.array([{}, {}, {}]))
    np.savez("nans.npz", data=np.full(64, np.nan))
    assert "objects" in tool.import_refusal("objects.npy", *SETTINGS).split(":", 2)[2]
    assert "NaN" in tool.import_refusal("nans.npz", *SETTINGS)


def test_comsol_exports_import_in_both_layouts_and_one_without_a_waveform_says_so(tool):
    head = "% Model:    plate.mph\n% Version:   COMSOL 6.2\n"
    rows = "".join(f"{at}    {one}    {two}\n" for at, (one, two) in enumerate(SIGNAL.T))
    tool.write("table.txt", f"{head}% Time (µs)   Potential (V), Point 1   Potential (V), Point 2\n{rows}")
    for name, steps in (("data.txt", 64), ("short.txt", 2)):
        titles = "  ".join(f"w (m) @ t={at}E-6" for at in range(steps))
        lines = "\n".join("0 0  " + " ".join(map(str, row[:steps])) for row in SIGNAL)
        tool.write(name, f"{head}% x  y  {titles}\n{lines}")
    for hits in (tool.imported("table.txt"), tool.imported("data.txt", *SETTINGS)):
        assert hits.acquisition.sample_rate_hz == 1e6
        np.testing.assert_allclose(hits.waveforms, [SIGNAL], atol=1e-6)
    assert "2 time steps, so it holds no waveform" in tool.import_refusal("short.txt")


def test_files_that_cannot_share_a_hit_file_or_cannot_be_read_are_named(tool):
    for name, rate_hz in (("a.wav", 96_000), ("b.wav", 48_000)):
        soundfile.write(name, SIGNAL[0], rate_hz)
    assert "b.wav has records at 48,000 Hz" in tool.import_refusal("a.wav", "b.wav", "--volts-per-count", 1)
    assert "c.tradb is not beside it" in tool.import_refusal(tool.write("c.pridb", ""))
    assert "unknown format" in tool.import_refusal(tool.write("d.wfm", ""))
    assert "no such file" in tool.import_refusal("e.csv")
    assert "--sample-rate-hz nan" in tool.import_refusal("a.wav", "--sample-rate-hz", "nan")


def test_damaged_files_import_or_get_a_message_but_never_a_traceback(tool):
    write_tradb("a.tradb", [(1, 1, 32, burst())])
    (tool.folder / "a.DTA").write_bytes(dta_bytes([(1, 1, burst(40))]))
    soundfile.write("a.wav", SIGNAL.T, 1_000_000)
    savemat("a.mat", {"data": SIGNAL.T}, do_compression=True)
    np.save("a.npy", SIGNAL[0])
    with TdmsWriter("a.tdms") as writer:
        writer.write_segment([ChannelObject("g", "ai", SIGNAL[0], {"wf_increment": 1e-6})])
    tool.write("a.csv", scope_text("rigol-sequence", SIGNAL[:, :24]))
    tool.write("a.txt", instruments.aewin_text(1, 1, SIGNAL[0, :8]))
    rng = random.Random(0)
    for path in sorted(tool.folder.iterdir()):
        whole, statuses = path.read_bytes(), set()
        options = [str(each) for each in SETTINGS] if path.suffix in (".wav", ".mat", ".npy", ".tdms") else []
        for _ in range(40):
            at = rng.randrange(min(len(whole), 400))
            path.write_bytes(whole[:at] + rng.choice([b"", rng.randbytes(1) + whole[at + 1 :]]))
            statuses.add(instruments.main(["import", path.name, *options, "-o", "out.npz"]))
        assert 1 in statuses, path
