"""The model folder, which is all that passes from training to export."""

import hashlib
import json
import shutil
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from edge.model_card import ModelCard
from edge.schema import build, require
from firmware_bridge.errors import UserError
from firmware_bridge.hit_file import load_hits, save_hits
from firmware_bridge.hits import Hits

FORMAT_VERSION = 1
_NETWORK, _CARD, _HITS = "model.onnx", "model.json", "hits.npz"


@dataclass(frozen=True)
class FloatModel:
    onnx: bytes  # one input, as `edge.preprocess.prepare` gives it, and one output of scores
    card: ModelCard
    hits: Hits  # labelled hits of every zone, to quantize and verify on


def check_destination(folder: Path) -> None:
    """Refuse to write over anything but an earlier model. Call it before a long fit, too."""
    if folder.exists():
        require(folder.is_dir(), f"{folder} is a file; choose another folder with -o")
        names = {path.name for path in folder.iterdir()}
        require(
            _CARD in names or not names & {_NETWORK, _HITS},
            f"{folder} holds a {_NETWORK} or {_HITS} that is no part of a model; use another folder with -o",
        )


def save_model(folder: Path, model: FloatModel) -> None:
    check_destination(folder)
    folder.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".partial", dir=folder))
    try:
        (staging / _NETWORK).write_bytes(model.onnx)
        save_hits(staging / _HITS, model.hits)
        content = {
            "format_version": FORMAT_VERSION,
            "onnx_sha256": hashlib.sha256(model.onnx).hexdigest(),
            "card": asdict(model.card),
        }
        (staging / _CARD).write_text(json.dumps(content) + "\n", encoding="utf-8")
        for name in (_CARD, _HITS, _NETWORK):
            (staging / name).replace(folder / name)
    finally:
        shutil.rmtree(staging)


def load_model(folder: Path) -> FloatModel:
    require((folder / _CARD).is_file(), f"{folder} is not a model folder; make one with edge-train fit")
    try:
        content = json.loads((folder / _CARD).read_bytes())
        version = content["format_version"]
        require(version <= FORMAT_VERSION, f"format version {version} is newer than this aezone; upgrade it")
        card, checksum = build(ModelCard, content["card"]), content["onnx_sha256"]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder / _CARD} is damaged ({error}); run edge-train fit again") from None
    except UserError as error:
        raise UserError(f"{folder / _CARD}: {error}") from None
    network = (folder / _NETWORK).read_bytes()
    require(
        hashlib.sha256(network).hexdigest() == checksum,
        f"{folder / _NETWORK} is damaged or belongs to another fit; run edge-train fit again, "
        "or export a model of your own with --spec",
    )
    return FloatModel(network, card, load_hits(folder / _HITS))
