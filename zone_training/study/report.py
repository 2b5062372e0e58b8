"""A study as one HTML page, which needs no other file and runs no script."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

import numpy as np

from zone_training.networks.published import PATIENCE
from zone_training.options import StudyOptions
from zone_training.study import charts, tables
from zone_training.study.task import MEASURES, Result, Task

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>aezone study</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: white; max-width: 1060px;
       margin: 2em auto; padding: 0 1em; overflow-wrap: break-word }
h2 { margin-top: 2em; border-bottom: 2px solid #0072b2 }
h3 { margin: 1.8em 0 0 }
img { width: 100% }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15em .8em; text-align: right; white-space: nowrap; border-bottom: 1px solid #dde2e8 }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
th[colspan] { text-align: center; background: #eef2f6; border-left: 4px solid white }
</style>
<h1>aezone study</h1>"""


@dataclass(frozen=True, eq=False)
class Part:
    task: Task
    results: list[Result]
    tsne: bytes | None = None
    pretraining_hits: int = 0


def page(options: StudyOptions, parts: list[Part]) -> str:
    names = ", ".join(path.name for path in options.hits)
    settings = f"Hits: {names}. Effort {options.effort:g}, seed {options.seed}."
    sections = (line for part in parts for line in _section(options, part))
    return "\n".join([_HEAD, _text(settings), *sections, "</html>\n"])


def _section(options: StudyOptions, part: Part) -> Iterator[str]:
    task, results = part.task, part.results
    yield f"<h2>{task.name.capitalize()}</h2>"
    yield _text(tables.setting(task))
    if part.pretraining_hits:
        yield _text(_transfer_note(options, part.pretraining_hits))
    yield _table(tables.scores(task, results), _spans(task))
    for result in results:
        if np.isfinite(heard := np.mean([fold.share_heard for fold in result.folds])):
            yield _text(f"The reinforcement learner answered after hearing {heard:.0%} of a hit, on average.")
    note = "A value for each fold. Precision and recall are means over the classes."
    yield from _chart("Accuracy, precision and recall", note, charts.box_plots(results))
    if with_epochs := [result for result in results if len(result.folds[0].losses)]:
        note = (
            "Lines are means over the folds, and bands their range. Validation hits come from the training "
            f"folds. Training stops {PATIENCE} epochs after the best one, whose weights are kept."
        )
        yield from _chart("Loss", note, charts.loss_curves(with_epochs))
    note = "The held-out hits of all folds."
    yield from _chart("Confusion matrices", note, charts.confusion_matrices(results, task.classes))
    if part.tsne:
        note = (
            "Band envelopes, by t-SNE. Where the two sets keep apart, they differ more than their zones do."
        )
        yield from _chart("Simulated against measured hits", note, part.tsne)
    yield from _footprints(results)


def _transfer_note(options: StudyOptions, count: int) -> str:
    if options.pretrain:
        source = ", ".join(path.name for path in options.pretrain)
    elif options.site:
        source = f"a simulation of {options.site.name}"
    else:
        source = "a simulated plate that has nothing to do with this structure, as no drawing was given"
    return (
        f"Transfer pre-trains on {count} hits from {source}. It then freezes those layers and trains "
        f"a new head{', and at last every layer' if options.unfreeze else ''}."
    )


def _spans(task: Task) -> str:
    if task.name == "kinds":
        inside, outside = "Cross-validation", "Accuracy on test files"
    else:
        at_new = task.folds.held_out == "positions" or not task.folds.caveat
        inside = f"Cross-validation, at {'new positions' if at_new else 'the calibration points'}"
        outside = "Accuracy anywhere that the test files reach"
    tests = f'<th colspan="{len(task.tests)}">{outside}</th>' if task.tests else ""
    return f'<tr><th></th><th colspan="{len(MEASURES) + 1}">{inside}</th>{tests}</tr>'


def _footprints(results: list[Result]) -> Iterator[str]:
    costs = {result.title: result.footprint for result in results if result.footprint}
    if not costs:
        return
    yield "<h3>Size and latency</h3>"
    if judged := max(cost.judged_hits or 0 for cost in costs.values()):
        yield _text(
            "The first fold's network, exported. Latency is for one hit on the computer that ran the study, "
            f"from samples to an answer. Accuracy is on {judged:,} hits that the network did not train on."
        )
        yield _table(tables.footprints(results))
    yield from (_text(f"{title}: {cost.refusal}") for title, cost in costs.items() if cost.refusal)


def _text(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table(table: tables.Table, above: str = "") -> str:
    def row(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return "\n".join(
        [
            "<div><table>",
            above,
            row("th", table[0]),
            *(row("td", each) for each in table[1:]),
            "</table></div>",
        ]
    )


def _chart(title: str, note: str, svg: bytes) -> Iterator[str]:
    yield f"<h3>{title}</h3>"
    yield _text(note)
    yield f'<img alt="{title}" src="data:image/svg+xml;base64,{base64.b64encode(svg).decode()}">'
