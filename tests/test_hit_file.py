import random
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from firmware_bridge import hit_file
from firmware_bridge.errors import UserError
from firmware_bridge.hit_file import load_hits, save_hits, save_in_parts
from firmware_bridge.hits import COLUMNS, Acquisition, Hits
from tests.models import make_hits

PLAIN = {"waveforms": np.ones((3, 2, 16), np.int16), "sample_rate_hz": 2e6, "volts_per_count": 1e-6}
NAMES = np.array(["", "A", "=1+1", "<script>", "a/b#c", "Träger 1"])


def written(tmp_path, **changes):
    path = tmp_path / "hits.npz"
    np.savez(path, **{key: value for key, value in (PLAIN | changes).items() if value is not None})
    return path


def random_hits(rng):
    count, channels, samples = rng.integers(1, (20, 17, 200))
    counts = rng.integers(-32768, 32768, (count, channels, samples))

    def maybe(value):
        return value if rng.random() < 0.5 else None

    settings = (maybe(int(rng.integers(samples))), maybe(rng.uniform(0, 90)), maybe((5e4, 5e5)))
    return Hits(
        counts.astype(np.int16) if rng.random() < 0.5 else (counts / 7).astype(np.float32),
        Acquisition(rng.uniform(1e3, 1e7), rng.uniform(1e-9, 1), *settings, calibrated=rng.random() < 0.5),
        maybe(rng.uniform(0, 1e-4, (count, channels))),
        *(maybe(rng.choice(NAMES, count)) for _ in range(3)),
        maybe(rng.choice([np.nan, -1.5, 200], (count, 2))),
        maybe(rng.uniform(0, 2e9, count)),
    )


def assert_same(hits, expected):
    assert hits.acquisition == expected.acquisition and hits.waveforms.dtype == expected.waveforms.dtype
    for name in ("waveforms", *COLUMNS):
        np.testing.assert_array_equal(getattr(hits, name), getattr(expected, name), name)


def test_any_hits_come_back_as_they_were_saved(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(40):
        hits = random_hits(rng)
        save_hits(tmp_path / "hits.npz", hits)
        assert_same(load_hits(tmp_path / "hits.npz"), hits)
        with np.load(tmp_path / "hits.npz") as arrays:
            np.testing.assert_array_equal(arrays["waveforms"], hits.waveforms)


def test_a_damaged_file_is_refused_or_gives_the_same_waveforms(tmp_path):
    path, hits, rng = tmp_path / "hits.npz", make_hits(2, samples=200), random.Random(0)
    save_hits(path, hits)
    whole, refusals = path.read_bytes(), 0
    for _ in range(600):
        at = rng.randrange(len(whole))
        path.write_bytes(
            whole[:at] + rng.choice([b"", bytes([whole[at] ^ rng.randrange(1, 256)]) + whole[at + 1 :]])
        )
        try:
            np.testing.assert_array_equal(load_hits(path).waveforms, hits.waveforms)
        except UserError as error:
            refusals += str(error).startswith(str(path))
    assert refusals > 400


def test_absent_settings_are_unknown_and_amplitudes_count_as_calibrated(tmp_path):
    hits = load_hits(written(tmp_path, notes="other arrays do no harm"))
    assert hits.acquisition == Acquisition(2e6, 1e-6, None, None, None, calibrated=True)
    assert all(getattr(hits, name) is None for name in COLUMNS)


@pytest.mark.parametrize(
    ("zone", "expected"),
    [
        ([1, 2, 10], ["1", "2", "10"]),
        ([1.0, np.nan, 10.0], ["1", "", "10"]),
        ([b"a", "ü".encode(), b" c "], ["a", "ü", "c"]),
        ([["a"], ["b"], [""]], ["a", "b", ""]),
    ],
)
def test_labels_saved_by_other_tools_become_text(tmp_path, zone, expected):
    assert load_hits(written(tmp_path, Zone=np.array(zone))).zone.tolist() == expected


def test_counts_too_large_for_int16_keep_their_values(tmp_path):
    hits = load_hits(written(tmp_path, waveforms=np.full((1, 1, 4), 100_000)))
    assert hits.waveforms.dtype == np.float32 and hits.waveforms.min() == 100_000


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"waveforms": np.array([[[0.0]], [[np.nan]]])},
            "NaN or infinite samples in 1 of 2 hits, first in hit 2",
        ),
        ({"waveforms": np.array([[[0.0, -np.inf]]])}, "NaN or infinite"),
        ({"waveforms": np.array([[[1e300]]])}, "NaN or infinite"),
        ({"waveforms": np.ones((3, 16))}, "must be hits × channels × samples"),
        ({"waveforms": np.ones((3, 1024, 1))}, "1024 channels.*check that its axes"),
        ({"waveforms": np.ones((0, 1, 16))}, "no hits"),
        ({"waveforms": np.ones((3, 1, 16), complex)}, "holds complex128"),
        ({"waveforms": None}, "no 'waveforms'"),
        ({"sample_rate_hz": None}, "no 'sample_rate_hz'"),
        ({"sample_rate_hz": 0}, "'sample_rate_hz' is 0.0; it must be above 0"),
        ({"sample_rate_hz": "2 MHz"}, "'sample_rate_hz' must be one finite number"),
        ({"volts_per_count": [1, 2]}, "'volts_per_count' must be one finite number"),
        ({"volts_per_count": -1}, "must be above 0"),
        ({"pretrigger": 16}, "whole number of samples below 16"),
        ({"pretrigger": 2e-4}, "whole number of samples"),
        ({"band_hz": [5e5, 5e4]}, "lower and then the upper"),
        ({"format_version": 2}, "version 2, newer than 1; upgrade"),
        ({"zone": ["A", "B"]}, "one text for each of the 3 hits"),
        ({"zones": ["A", "B", "C"]}, "'zones' and no 'zone'"),
        ({"pre_trigger": 4}, "'pre_trigger' and no 'pretrigger'"),
        ({"zone": list("ABC"), "ZONE": list("CBA")}, "'zone' twice"),
        ({"xy_mm": np.ones((2, 3))}, r"'xy_mm'.*shape \(3, 2\)"),
        ({"channel_delay_s": -np.ones((3, 2))}, "negative or NaN"),
    ],
)
def test_a_wrong_file_gets_a_message_that_names_it_and_the_cause(tmp_path, changes, message):
    with pytest.raises(UserError, match=rf"hits\.npz: .*{message}"):
        load_hits(written(tmp_path, **changes))


def test_pickled_objects_are_never_loaded(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    with pytest.raises(UserError, match="'zone' holds Python objects"):
        load_hits(written(tmp_path, zone=np.array([Marker()] * 3, object)))
    assert not (tmp_path / "unpickled").exists()


def test_what_is_no_hit_file_gets_a_message(tmp_path):
    (tmp_path / "text.npz").write_text("time,volts")
    (tmp_path / "scope.csv").write_text("time,volts")
    with zipfile.ZipFile(tmp_path / "junk.npz", "w") as archive:
        archive.writestr("waveforms.npy", "junk")
    cases = {
        "missing.npz": "no such hit file",
        "text.npz": "not a hit file",
        "scope.csv": "edge-hits import",
        "junk.npz": "damaged",
        "": "a folder",
    }
    for name, message in cases.items():
        with pytest.raises(UserError, match=message):
            load_hits(tmp_path / name)


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(hit_file, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(UserError, match="split it"):
        load_hits(written(tmp_path))


def test_a_wrong_layout_is_refused_before_any_sample_is_read(tmp_path):
    path = tmp_path / "hits.npz"
    outline = Hits(np.broadcast_to(np.int16(0), (10**6, 17, 1024)), Acquisition(2e6, 1))
    save_in_parts(path, outline, [])
    with pytest.raises(UserError, match="17 channels"):
        load_hits(path)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path):
    def parts():
        yield hits.waveforms[:1]
        raise OSError("disk full")

    path, hits = tmp_path / "hits.npz", make_hits(3)
    save_hits(path, hits)
    with pytest.raises(OSError, match="disk full"):
        save_in_parts(path, replace(hits, zone=None), parts())
    assert_same(load_hits(path), hits)
    assert list(tmp_path.iterdir()) == [path]
