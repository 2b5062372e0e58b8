"""Model folders, and the normalizations that stored models depend on."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from edge.locator import Locator
from edge.preprocess import prepare
from export.exporter import export_model
from export.model_folder import load_model, save_model
from firmware_bridge.errors import UserError

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(FIXTURES / "model-version-1", tmp_path / "model"))


def test_a_model_folder_of_version_1_still_exports_and_locates(folder):
    model = load_model(folder)
    located = Locator(export_model(model).bundle).locate(model.hits)
    assert [hit["best_zone"] for hit in located] == model.hits.zone.tolist()


@pytest.mark.parametrize("normalization", ["envelopes", "phases"])
def test_a_released_normalization_has_not_changed(folder, normalization):
    model = load_model(folder)
    inputs = prepare(model.hits[:1], replace(model.card.preprocessing, normalization=normalization))
    with np.load(FIXTURES / "normalizations-version-1.npz") as stored:
        assert np.allclose(inputs, stored[normalization], atol=5e-3)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("model.json", b'"format_version": 1', b'"format_version": 2', "version 2 is newer"),
        ("model.json", b"{", b"", "model.json is damaged"),
        ("model.onnx", b"scores", b"stores", "model.onnx is damaged or belongs to another fit"),
    ],
)
def test_a_damaged_or_newer_folder_is_named(folder, name, old, new, message):
    (folder / name).write_bytes((folder / name).read_bytes().replace(old, new))
    with pytest.raises(UserError, match=message):
        load_model(folder)


def test_a_users_own_hit_file_is_never_written_over(folder, tmp_path):
    (tmp_path / "hits.npz").write_bytes(b"mine")
    with pytest.raises(UserError, match="no part of a model"):
        save_model(tmp_path, load_model(folder))
    assert (tmp_path / "hits.npz").read_bytes() == b"mine"
