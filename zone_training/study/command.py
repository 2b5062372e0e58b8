"""What `edge-train study` does."""

from dataclasses import replace

import numpy as np

from edge.schema import require
from firmware_bridge.files import write_whole
from zone_training import estimate
from zone_training.gathering import HitFiles, as_recorded, gather, kinds_of
from zone_training.intake import Intake
from zone_training.options import ARCHITECTURES, FEATURE_METHODS, KIND_METHODS, StudyOptions
from zone_training.progress import progress_bar, say
from zone_training.recordings import NO_ZONE, Recordings, by_kind, require_every_zone
from zone_training.simulated import to_transfer_from
from zone_training.study import charts, report, tables
from zone_training.study.runner import Runner
from zone_training.study.task import Task


def study(options: StudyOptions, intake: Intake, tests: HitFiles) -> None:
    asked = options.archs or options.kind_methods  # naming methods for one task leaves the other out
    kinds = {kind for hits in intake.files.values() for kind in kinds_of(hits).tolist()} - {""}
    with_kinds = options.kind_methods if asked else len(kinds) > 1
    with_zones = options.archs if asked else _has_places(intake.files, intake) or not with_kinds
    zone_task = _zone_task(options, intake, tests) if with_zones else None
    kind_task = _kind_task(options, intake, tests) if with_kinds else None
    for path in tests:
        require(
            any(task and str(path) in task.tests for task in (zone_task, kind_task)),
            f"--test {path}: no hit has one of the zones or kinds under study; label them, or leave it out",
        )
    options.output.mkdir(parents=True, exist_ok=True)
    parts = [_study_zones(options, intake, zone_task)] if zone_task else []
    parts += [_study_kinds(options, intake, kind_task)] if kind_task else []
    tables.save(options.output, [(part.task, part.results) for part in parts])
    with write_whole(options.output / "report.html") as file:
        file.write(report.page(options, parts).encode())
    for part in parts:
        print(*tables.as_text(part.task, part.results), sep="\n")
    say(f"Wrote {options.output / 'report.html'}, and CSV files beside it.")


def _has_places(files: HitFiles, intake: Intake) -> bool:
    return any(
        (hits.zone is not None and (hits.zone != "").any())
        or (intake.site and hits.xy_mm is not None and np.isfinite(hits.xy_mm).any())
        for hits in files.values()
    )


def _zone_task(options: StudyOptions, intake: Intake, tests: HitFiles) -> Task:
    hits, zones = gather(intake.files, intake.window, intake.site, options.noise_kinds)
    require_every_zone(hits, zones, "a study of --arch")
    scored = {}
    for path, each in tests.items():
        if _has_places({path: each}, intake):
            scored[str(path)] = gather({path: each}, intake.window, intake.site, [], zones)[0]
    hits = hits[hits.zone_index != NO_ZONE]
    folds = estimate.split(hits, np.random.default_rng(options.seed), _fold_count(options, hits))
    return Task("zones", zones, hits, folds, _labelled(scored))


def _kind_task(options: StudyOptions, intake: Intake, tests: HitFiles) -> Task:
    hits, names = by_kind(as_recorded(intake.files, intake.window, options.noise_kinds))
    scored = {}
    for path, each in tests.items():
        test = as_recorded({path: each}, intake.window, [])
        known = np.isin(test.kind, names)
        if untaught := sorted(set(test.kind[~known].tolist()) - {""}):
            say(f"{path}: kinds are scored without {', '.join(untaught)}, which --hits lacks")
        scored[str(path)] = replace(
            test, zone_index=np.where(known, np.searchsorted(names, test.kind), NO_ZONE)
        )
    folds = estimate.split_kinds(hits, np.random.default_rng(options.seed), _fold_count(options, hits))
    return Task("kinds", names, hits, folds, _labelled(scored))


def _fold_count(options: StudyOptions, hits: Recordings) -> int:
    """No more than lets every fold hold a hit of every class."""
    return min(options.folds, int(np.bincount(hits.zone_index).min()))


def _labelled(tests: dict[str, Recordings]) -> dict[str, Recordings]:
    return {name: part for name, each in tests.items() if (part := each[each.zone_index != NO_ZONE])}


def _study_zones(options: StudyOptions, intake: Intake, task: Task) -> report.Part:
    archs = dict.fromkeys(options.archs or ARCHITECTURES)
    runs = [
        (arch, variant) for arch in archs for variant in ("", "transfer") if arch != "matched" or not variant
    ]
    simulated = None
    if any(variant for _, variant in runs):
        simulated = to_transfer_from(intake, task.hits, np.random.default_rng([options.seed, 2]))
    runner = Runner(options, intake, task, simulated)
    with progress_bar("Studying zones", len(runs) * len(task.folds.masks())) as bar:
        results = [runner.zones(arch, variant, bar.update) for arch, variant in runs]
    if not simulated:
        return report.Part(task, results)
    same_zones = bool(intake.site or (intake.own and intake.own_hits[1] == task.classes))
    points = runner.kept(("tsne",), lambda rng: charts.embedding(task.hits, simulated, intake.window, rng))
    return report.Part(task, results, charts.tsne(points, task.classes, same_zones), len(simulated))


def _study_kinds(options: StudyOptions, intake: Intake, task: Task) -> report.Part:
    runner = Runner(options, intake, task, None)
    runs = [
        (method, variant)
        for method in dict.fromkeys(options.kind_methods or KIND_METHODS)
        for variant in (("", "ICA") if options.ica and method in FEATURE_METHODS else ("",))
    ]
    with progress_bar("Studying kinds", len(runs) * len(task.folds.masks())) as bar:
        results = [runner.kinds(method, variant, bar.update) for method, variant in runs]
    return report.Part(task, results)
