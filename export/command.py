"""What `edge-export` does."""

from collections.abc import Sequence
from pathlib import Path

from edge.boards import Board, load_board
from edge.bundle import save_bundle
from edge.conversion import MismatchError
from edge.runtimes import RUNTIMES
from edge.schema import require
from export.exporter import Export, export_model, require_agreement
from export.foreign import load_foreign
from export.model_folder import FloatModel, load_model
from export.report import report
from export.verify import Comparison, compare
from firmware_bridge.errors import UserError
from firmware_bridge.hit_file import load_hits


def run_export(
    source: Path,
    output: Path,
    *,
    spec: Path | None = None,
    hits: Path | None = None,
    formats: Sequence[str] = (),
    board_name: str | None = None,
    weights_only: bool = False,
    min_accuracy: float | None = None,
) -> list[str]:
    """Write the bundle, and return the lines of the report."""
    require(
        output.suffix.lower() == ".aez" or not output.is_file(),
        f"{output} exists and is no bundle; give -o a name that ends in .aez",
    )
    board = load_board(board_name) if board_name else None
    formats = _formats(formats, board)
    model = _load(source, spec, hits, min_accuracy)
    export = export_model(model, formats, weights_only)
    if board:
        _check_size(export, board)
    checks = {f"the {len(model.hits)} hits that set the int8 scales": export.comparisons}
    if hits and not spec:
        checks[str(hits)] = _compare_on(export, hits)
    save_bundle(output, export.bundle)
    return list(report(export, model, checks, output, board))


def _formats(formats: Sequence[str], board: Board | None) -> list[str]:
    usable = [runtime for runtime in RUNTIMES if board is None or runtime in board.runtimes]
    require(
        not formats or set(formats) & set(usable),
        f"that --board cannot run {' or '.join(formats)}; add --format {usable[0]}",
    )
    return list(dict.fromkeys(formats)) or usable[:1]


def _load(source: Path, spec: Path | None, hits: Path | None, min_accuracy: float | None) -> FloatModel:
    require(source.exists(), f"{source}: no such model; make one with edge-train fit, or name yours")
    if source.is_dir():
        require(
            spec is None and min_accuracy is None,
            f"{source} is a model folder; --spec and --min-accuracy go with an ONNX file only",
        )
        return load_model(source)
    require(
        source.suffix.lower() != ".aez", f"{source} is a bundle already; give it to edge-node run --bundle"
    )
    if spec is None or hits is None:
        raise UserError(
            f"{source} needs --spec, which says how it was trained, and --hits with labelled hits; "
            "for a model from edge-train, name its folder"
        )
    return load_foreign(source, spec, hits, min_accuracy)


def _check_size(export: Export, board: Board) -> None:
    size_mb = max(map(len, export.bundle.networks.values())) / 1e6
    require(
        size_mb <= board.max_network_mb,
        f"the int8 network takes {size_mb:.1f} MB, and the limit for a {board.title} is "
        f"{board.max_network_mb:g} MB; train a smaller one, or choose another --board",
    )


def _compare_on(export: Export, path: Path) -> dict[str, Comparison]:
    hits = load_hits(path)
    try:
        answers = export.exact.locate(hits)
    except MismatchError as error:
        raise UserError(f"{path}: {error}") from None
    comparisons = {
        name: compare(answers, int8.locate(hits), hits.zone, hits.kind)
        for name, int8 in export.rounded.items()
    }
    require_agreement(comparisons, export.weights_only)
    return comparisons
