"""Running the real commands for the accuracy benchmarks, and scoring what they print."""

import json
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from benchmarks.timing import Run, run
from edge.decision import Decider
from edge.preprocess import prepare
from edge.runtimes import open_network
from export.model_folder import load_model
from firmware_bridge.hit_file import load_hits


@dataclass(frozen=True)
class Score:
    """A row per hit."""

    right: np.ndarray
    has_zone: np.ndarray
    confidence: np.ndarray
    amplitude_db: np.ndarray
    xy_mm: np.ndarray
    found_mm: np.ndarray
    kind: np.ndarray

    @classmethod
    def joined(cls, scores: list["Score"]) -> "Score":
        return cls(*(np.concatenate([getattr(each, field.name) for each in scores]) for field in fields(cls)))

    @property
    def median_error_mm(self) -> float:
        return float(np.median(np.linalg.norm(self.found_mm - self.xy_mm, axis=1)))

    def cells(self, rows: np.ndarray | slice = slice(None)) -> str:
        """Right by `best_zone`, given a `zone`, and right among those."""
        right, has_zone = self.right[rows], self.has_zone[rows]
        among = f"{right[has_zone].mean():.1%}" if has_zone.any() else "-"
        return f"{right.mean():.1%} ({right.sum()} of {len(right)}) | {has_zone.mean():.1%} | {among}"


def fit_and_export(folder: Path, *options: object) -> tuple[Path, Run, Run]:
    bundle = folder.with_suffix(".aez")
    fit = run("edge-train", "fit", *options, "-o", folder)
    return bundle, fit, run("edge-export", "--int8", folder, "-o", bundle)


def score(bundle: Path, path: Path) -> Score:
    hits = load_hits(path)
    located = [json.loads(line) for line in run("edge-node", "locate", bundle, path).output.splitlines()]

    def column(name: str) -> np.ndarray:
        return np.array([hit[name] for hit in located])

    return Score(
        column("best_zone") == hits.zone,
        np.array([hit["zone"] is not None for hit in located]),
        column("confidence"),
        column("amplitude_db"),
        np.full((len(hits), 2), np.nan) if hits.xy_mm is None else hits.xy_mm,
        np.column_stack([column("x_mm"), column("y_mm")]).astype(float),
        column("kind"),
    )


def float_right(folder: Path, path: Path) -> int:
    """How many hits the float network gets right, to set beside int8."""
    model, hits = load_model(folder), load_hits(path)
    scores = open_network("onnx", model.onnx)(prepare(hits, model.card.preprocessing))
    return int((np.array(model.card.zones)[Decider(model.card).decide(scores).best_zone] == hits.zone).sum())
