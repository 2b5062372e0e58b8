"""What `edge-export` tells: int8 beside float."""

from collections.abc import Iterator
from pathlib import Path

from edge.boards import Board
from export.exporter import Export
from export.model_folder import FloatModel
from export.verify import Comparison, latency_us

_BURST_HITS = 32


def report(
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
