"""The bundle: one file with all that a node needs to locate hits (docs/formats.md)."""

import hashlib
import io
import json
import zipfile
import zlib
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from edge.model_card import ModelCard
from edge.runtimes import RUNTIMES
from edge.schema import build, require
from firmware_bridge.errors import UserError
from firmware_bridge.files import write_whole
from firmware_bridge.hits import Acquisition, Hits

FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 256 << 20
_MANIFEST, _CARD = "manifest.json", "card.json"
_SETTINGS, _WAVEFORMS, _DELAYS = "known/acquisition.json", "known/waveforms.npy", "known/channel_delay_s.npy"
# What zipfile, json and NumPy raise on damaged bytes.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError)


@dataclass(frozen=True, eq=False)
class Bundle:
    card: ModelCard
    networks: dict[str, bytes]  # by runtime: "onnx", "tflite"
    known_hits: Hits
    known_scores: dict[str, np.ndarray]  # what each network gave for those hits at export
    stored_version: str | None = None

    @cached_property
    def version(self) -> str:
        """A short hash of the content. That of a file stays the same in every release."""
        return self.stored_version or _short_hash(_checksums(_members(self)))


def bundle_bytes(bundle: Bundle) -> bytes:
    members = _members(bundle)
    manifest = {"format_version": FORMAT_VERSION, "sha256": _checksums(members)}
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in {_MANIFEST: json.dumps(manifest, indent=1).encode(), **members}.items():
            # A bare ZipInfo has a fixed date, so that the same model gives the same file.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def save_bundle(path: Path | str, bundle: Bundle) -> None:
    with write_whole(Path(path)) as file:
        file.write(bundle_bytes(bundle))


def load_bundle(path: Path | str) -> Bundle:
    path = Path(path)
    require(path.exists(), f"{path}: no such bundle; make one with edge-export --int8")
    require(not path.is_dir(), f"{path} is a folder, not a bundle; make one with edge-export --int8 {path}")
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive)
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        except _DAMAGE as error:
            raise UserError(
                f"{path}: the bundle is corrupt or truncated, or the file is no bundle ({error}); "
                "copy or export it again"
            ) from None


def _read(archive: zipfile.ZipFile) -> Bundle:
    require(
        sum(member.file_size for member in archive.infolist()) <= MAX_UNPACKED_BYTES,
        f"it unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB, more than any bundle; copy or export it again",
    )
    require(
        _MANIFEST in archive.namelist(), "not a bundle, or a corrupt one; make one with edge-export --int8"
    )
    manifest = json.loads(archive.read(_MANIFEST))
    require(
        manifest["format_version"] <= FORMAT_VERSION,
        f"the bundle has format version {manifest['format_version']}, newer than this aezone reads "
        f"({FORMAT_VERSION}); upgrade aezone",
    )
    members = {name: archive.read(name) for name in manifest["sha256"]}
    for name, checksum in _checksums(members).items():
        if checksum != manifest["sha256"][name]:
            raise ValueError(f"{name} fails its checksum")
    networks = {runtime: members[name] for runtime in RUNTIMES if (name := f"model.{runtime}") in members}
    if not networks:
        raise ValueError("it holds no network")
    try:
        card = build(ModelCard, json.loads(members[_CARD]))
    except UserError as error:
        raise UserError(f"this aezone cannot read the bundle ({error}); if it is newer, upgrade") from None
    known_hits = Hits(
        _array(members[_WAVEFORMS]),
        build(Acquisition, json.loads(members[_SETTINGS])),
        _array(members[_DELAYS]) if _DELAYS in members else None,
    )
    known_scores = {runtime: _array(members[f"known/scores-{runtime}.npy"]) for runtime in networks}
    return Bundle(card, networks, known_hits, known_scores, _short_hash(manifest["sha256"]))


def _members(bundle: Bundle) -> dict[str, bytes]:
    hits = bundle.known_hits
    members = {
        _CARD: json.dumps(asdict(bundle.card)).encode(),
        _SETTINGS: json.dumps(asdict(hits.acquisition)).encode(),
        _WAVEFORMS: _npy(hits.waveforms),
    }
    if hits.channel_delay_s is not None:
        members[_DELAYS] = _npy(hits.channel_delay_s)
    for runtime, network in bundle.networks.items():
        members[f"model.{runtime}"] = network
        members[f"known/scores-{runtime}.npy"] = _npy(bundle.known_scores[runtime])
    return members


def _checksums(members: dict[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}


def _short_hash(checksums: dict[str, str]) -> str:
    return hashlib.sha256(json.dumps(checksums, sort_keys=True).encode()).hexdigest()[:12]


def _npy(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()


def _array(content: bytes) -> np.ndarray:
    return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
