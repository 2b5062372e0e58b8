"""Each command of `edge-train` reads its files before it imports PyTorch, so a mistake is named at once."""

import math

from edge.schema import require
from edge.site import load_site
from export.model_folder import check_destination
from firmware_bridge.hit_file import load_hits
from zone_training.intake import take_in
from zone_training.options import CheckOptions, ClassifyOptions, FitOptions, StudyOptions

MAX_CHECKED_THICKNESSES = 5000  # across the plate; the check's time grows with the square of this


def check(options: CheckOptions) -> None:
    site = load_site(options.site)
    across = math.sqrt(math.prod(site.plate.size_mm)) / site.plate.thickness_mm
    require(
        across <= MAX_CHECKED_THICKNESSES,
        f"{options.site}: the plate is {across:,.0f} times as wide as it is thick, and a check's limit is "
        f"{MAX_CHECKED_THICKNESSES:,}; draw one bay of it, with 'continuing' edges",
    )
    _start_torch()
    from zone_training import check_command

    check_command.check(options, site)


def fit(options: FitOptions) -> None:
    check_destination(options.output)
    intake = take_in(options)
    _start_torch()
    from zone_training import fit_command

    fit_command.fit(options, intake)


def study(options: StudyOptions) -> None:
    intake, tests = take_in(options), {path: load_hits(path) for path in options.tests}
    _start_torch()
    from zone_training.study import command

    command.study(options, intake, tests)


def classify(options: ClassifyOptions) -> None:
    files, asked = {path: load_hits(path) for path in options.hits}, load_hits(options.file)
    _start_torch()
    from zone_training.kinds import command

    command.classify(options, files, asked)


def _start_torch() -> None:
    from zone_training import trainer

    trainer.spare_one_core()
