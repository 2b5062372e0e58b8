import json
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from edge import bundle as bundles
from edge.bundle import bundle_bytes, load_bundle
from edge.locator import Locator
from firmware_bridge.errors import UserError
from tests.models import make_bundle, make_hits

VERSION_1 = Path(__file__).parent / "fixtures/bundle-version-1.aez"


@pytest.fixture
def path(tmp_path):
    make_bundle(tmp_path / "model.aez", positions=True)
    return tmp_path / "model.aez"


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in (members | {name: change(members[name])}).items():
            archive.writestr(member, content)


def test_a_bundle_comes_back_whole(path):
    saved, loaded = make_bundle(positions=True), load_bundle(path)
    assert (loaded.card, loaded.networks, loaded.version) == (saved.card, saved.networks, saved.version)
    assert bundle_bytes(loaded) == path.read_bytes()


def test_the_version_follows_the_content():
    assert make_bundle().version == make_bundle().version != make_bundle(zones=("A", "B", "D")).version


@pytest.mark.parametrize("runtime", ["onnx", "tflite"])
def test_a_bundle_of_format_version_1_still_locates(runtime):
    bundle, hits = load_bundle(VERSION_1), make_hits(9)
    assert bundle.version == "e0d860b63c08"
    located = Locator(bundle, runtime).locate(hits)
    assert [hit["zone"] for hit in located] == hits.zone.tolist()
    assert [hit["x_mm"] for hit in located[:3]] == pytest.approx([50, 150, 250], abs=2)


def test_a_bundle_cut_short_anywhere_is_refused(path):
    whole = path.read_bytes()
    for length in range(0, len(whole), 97):
        path.write_bytes(whole[:length])
        with pytest.raises(UserError, match=r"model\.aez: .*truncated"):
            load_bundle(path)


def test_a_flipped_bit_is_refused_or_changes_nothing(path):
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    # The archive's own tables are at the end, and are where a reader is most easily misled.
    for position in [*rng.integers(len(whole), size=300), *range(len(whole) - 450, len(whole))]:
        damaged = bytearray(whole)
        damaged[position] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        with suppress(UserError):
            assert bundle_bytes(load_bundle(path)) == whole


def test_a_member_that_was_swapped_fails_its_checksum(path):
    rewrite(path, "card.json", lambda content: content.replace(b'"A"', b'"Z"'))
    with pytest.raises(UserError, match=r"card\.json fails its checksum"):
        load_bundle(path)


def test_a_newer_bundle_asks_for_an_upgrade(path):
    rewrite(path, "manifest.json", lambda _: json.dumps({"format_version": 2}))
    with pytest.raises(UserError, match=r"format version 2.*upgrade aezone"):
        load_bundle(path)


def test_a_bundle_past_the_size_limit_is_refused(path, monkeypatch):
    monkeypatch.setattr(bundles, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(UserError, match="unpacks to over"):
        load_bundle(path)


def test_other_things_are_named_for_what_they_are(tmp_path):
    np.savez(tmp_path / "hits.npz", waveforms=np.zeros(3))
    for name, message in (("gone.aez", "no such bundle"), (".", "is a folder"), ("hits.npz", "not a bundle")):
        with pytest.raises(UserError, match=message):
            load_bundle(tmp_path / name)
