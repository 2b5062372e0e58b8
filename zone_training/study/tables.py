"""A study's results as rows: for the terminal, the report and CSV."""

from collections.abc import Iterator
from dataclasses import asdict, fields
from pathlib import Path

import numpy as np

from zone_training.hit_tool.sheets import write_csv
from zone_training.study.task import MEASURES, Footprint, Result, Task

Row = dict[str, object]
Table = list[list[str]]  # the first row holds the headings


def scores(task: Task, results: list[Result]) -> Table:
    table = [["Method", "Accuracy", "Range", "Precision", "Recall", *_test_names(task)]]
    for result in results:
        measures = result.measures()
        accuracy, *others = (f"{share:.1%}" for share in (*measures.mean(axis=0), *result.test_accuracy()))
        table.append(
            [result.title, accuracy, f"{measures[:, 0].min():.0%} to {measures[:, 0].max():.0%}", *others]
        )
    return table


def footprints(results: list[Result]) -> Table:
    table = [["Network", "Weights", "int8 size", "int8 latency", "Float", "int8 ONNX", "int8 TFLite"]]
    for result in results:
        if (cost := result.footprint) and not cost.refusal:
            shares = cost.float_accuracy, cost.onnx_accuracy, cost.tflite_accuracy
            sizes = [f"{cost.weights:,}", f"{cost.size_kb:,.0f} kB", f"{cost.latency_us:,.0f} µs"]
            table.append([result.title, *sizes, *("–" if each is None else f"{each:.1%}" for each in shares)])
    return table


def setting(task: Task) -> str:
    return (
        f"{len(task.hits)} hits of {len(task.classes)} {task.name}, in {len(task.folds.masks())} folds "
        f"with {task.folds.held_out} held out. {task.folds.caveat}"
    ).strip()


def as_text(task: Task, results: list[Result]) -> list[str]:
    table = scores(task, results)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table]
    return [setting(task), *lines]


def save(folder: Path, parts: list[tuple[Task, list[Result]]]) -> None:
    for name, rows_of in (
        ("summary", _summary),
        ("folds", _folds),
        ("losses", _losses),
        ("confusion", _confusion),
    ):
        rows: list[Row] = [
            {"task": task.name, "method": result.method, "variant": result.variant, **row}
            for task, results in parts
            for result in results
            for row in rows_of(task, result)
        ]
        header = list(dict.fromkeys(key for row in rows for key in row)) or ["task", "method", "variant"]
        write_csv(
            folder / f"{name}.csv", header, ([_rounded(row.get(key)) for key in header] for row in rows)
        )


def _summary(task: Task, result: Result) -> Iterator[Row]:
    cost = asdict(result.footprint) if result.footprint else {field.name: None for field in fields(Footprint)}
    means = _measured(task, result.measures().mean(axis=0), result.test_accuracy())
    heard = np.mean([fold.share_heard for fold in result.folds])
    yield {"folds": len(result.folds), "held_out": task.folds.held_out, **means, "share_heard": heard, **cost}


def _folds(task: Task, result: Result) -> Iterator[Row]:
    for number, fold in enumerate(result.folds, 1):
        measured = _measured(task, np.array(fold.measures()), fold.test_accuracy)
        yield {"fold": number, "hits": len(fold.truth), "epochs": len(fold.losses) or None, **measured}


def _losses(_: Task, result: Result) -> Iterator[Row]:
    for number, fold in enumerate(result.folds, 1):
        for epoch, (training, validation) in enumerate(fold.losses.tolist(), 1):
            yield {"fold": number, "epoch": epoch, "training": training, "validation": validation}


def _confusion(task: Task, result: Result) -> Iterator[Row]:
    counts = result.confusion(len(task.classes))
    for true, named in np.argwhere(counts):
        yield {"true": task.classes[true], "named": task.classes[named], "hits": counts[true, named]}


def _measured(task: Task, measures: np.ndarray, test_accuracy: np.ndarray) -> Row:
    names = [*MEASURES, *(f"accuracy on {name}" for name in _test_names(task))]
    return dict(zip(names, [*measures, *test_accuracy], strict=True))


def _test_names(task: Task) -> list[str]:
    stems = [Path(name).stem for name in task.tests]
    return stems if len(set(stems)) == len(stems) else list(task.tests)


def _rounded(value: object) -> object:
    return round(float(value), 4) if isinstance(value, float) else value
