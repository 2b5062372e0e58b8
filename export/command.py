"""What `edge-export` does, and its report."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from edge.boards import Board, load_board
from edge.bundle import save_bundle
from edge.conversion import MismatchError
from edge.runtimes import RUNTIMES
from edge.schema import require
from export.exporter import Export, export_model, require_agreement
from export.foreign import load_foreign
from export.model_folder import FloatModel, load_model
from export.verify import Comparison, compare, latency_us
from firmware_bridge.errors import UserError
from firmware_bridge.hit_file import load_hits

_BURST_HITS = 32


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
    return list(_report(export, model, checks, output, board))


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


def _report(
    export: Export,
    model: FloatModel,
    checks: dict[str, dict[str, Comparison]],
    output: Path,
    board: Board | None,
) -> Iterator[str]:
    def row(title: str, *cells: str) -> str:
        return (f"{title:<28}" + "".join(f"{cell:>20}" for cell in cells)).rstrip()

    locators = [export.exact, *export.rounded.values()]
    yield row("", "float", *(f"int8 {name}" for name in export.rounded))
    yield row("Size", *(f"{len(each.bundle.networks[each.runtime_name]) / 1e3:,.0f} kB" for each in locators))
    yield "Latency a hit, on this computer"
    for title, count in (("  alone", 1), (f"  in a burst of {_BURST_HITS}", _BURST_HITS)):
        yield row(title, *(f"{latency_us(each, model.hits, count):,.0f} µs" for each in locators))
    for title, by_runtime in checks.items():
        results = list(by_runtime.values())
        first, kinds = results[0], [each.kinds for each in results if each.kinds]
        yield f"On {title}"
        if model.card.zones:
            yield row("  agreement with float", "", *(_share(each.same, each.hits) for each in results))
            yield row("  clear answers overturned", "", *(str(each.overturned) for each in results))
            yield row("  mean confidence shift", "", *(f"{each.confidence_shift:.3f}" for each in results))
        if first.position_shift_mm is not None:
            yield row(
                "  median position shift", "", *(f"{each.position_shift_mm:.2f} mm" for each in results)
            )
        if first.labelled:
            rights = [first.right_float, *(each.right_int8 for each in results)]
            yield row("  accuracy", *(_share(right, first.labelled) for right in rights))
        if kinds:
            yield row("  same kind as float", "", *(_share(each.same, each.hits) for each in kinds))
        if kinds and kinds[0].labelled:
            rights = [kinds[0].right_float, *(each.right_int8 for each in kinds)]
            yield row("  accuracy of kinds", *(_share(right, kinds[0].labelled) for right in rights))
    yield ""
    if export.weights_only:
        yield "The weights are int8, and the arithmetic is float."
    kind_count = len(model.card.readout.kinds)
    yield (
        f"Wrote {output}{f' for a {board.title}' if board else ''}: {output.stat().st_size / 1e3:,.0f} kB, "
        f"{len(model.card.zones)} zones, {f'{kind_count} kinds, ' if kind_count else ''}"
        f"version {export.bundle.version}"
    )


def _share(count: int, total: int) -> str:
    return f"{count / total:.1%} ({count}/{total})"
