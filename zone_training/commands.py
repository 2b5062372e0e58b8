"""What `edge-train` does, once its arguments are parsed."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from edge.schema import require
from edge.site import Site, load_site
from export.model_folder import FloatModel, check_destination, save_model
from firmware_bridge.errors import UserError
from zone_training import layout, trainer
from zone_training.fit_hits import HitsFit
from zone_training.fit_site import SiteFit
from zone_training.intake import Intake, take_in
from zone_training.networks.design import Design
from zone_training.options import WIDTHS, FitOptions
from zone_training.progress import progress_bar, say
from zone_training.recordings import gather, require_every_zone
from zone_training.waves.specimen import Specimen

_WORTH_MOVING = 0.01  # of the layout's score
_NOTABLE_MIX_UP = 0.04


def fit(options: FitOptions) -> None:
    trainer.spare_one_core()
    check_destination(options.output)
    torch.manual_seed(options.seed)  # for dropout
    intake = take_in(options)
    if intake.site and options.transfer == "ours":
        model = _fit_site(options, intake.site, intake)
    else:
        model = _fit_hits(options, intake)
    print(*model.card.summary, sep="\n")
    if not intake.acquisition.calibrated:
        say(
            "The hits' amplitudes are uncalibrated, so the model's threshold includes an unknown gain. "
            "Import them again with --gain-db, or set the front end's threshold yourself."
        )
    say(f"Wrote {options.output}. Next: edge-export --int8 {options.output}")


def check(site_path: Path, picture: Path) -> None:
    from zone_training import plots

    require(
        picture.suffix.lower() in (".png", ".svg", ".pdf"),
        f"-o {picture}: the name must end in .png, .svg or .pdf",
    )
    trainer.spare_one_core()
    site = load_site(site_path)
    sensors_mm = Specimen.as_drawn(site).sensors_mm
    with progress_bar("Trying sensor positions", layout.SEARCH_TRIALS) as bar:
        study = layout.LayoutStudy(site)
        drawn = study.judge(sensors_mm)
        (x, y), best = study.best_position(len(sensors_mm) - 1, bar.update)
    print(f"The layout scores {drawn.score:.0%}. The score compares layouts; it does not forecast accuracy.")
    for first, second, share in drawn.mix_ups(_NOTABLE_MIX_UP)[:10]:
        print(f"Zones '{first}' and '{second}' swap {share:.0%} of their sources.")
    layouts = [("As drawn", sensors_mm, drawn)]
    if best.score > drawn.score + _WORTH_MOVING:
        print(f"Better: sensor {len(sensors_mm)} at [{x:g}, {y:g}] mm scores {best.score:.0%}.")
        layouts.append((f"Sensor {len(sensors_mm)} at ({x:g}, {y:g})", (*sensors_mm[:-1], (x, y)), best))
    else:
        print(f"None of the other positions tried for sensor {len(sensors_mm)} does clearly better.")
    if best.fault():
        print("No position that was tried works: add a sensor, or use zones that differ in distance from it.")
    plots.save_layouts(picture, site, layouts)
    say(f"Wrote {picture}.")
    if fault := drawn.fault():
        raise UserError(f"{site_path}: {fault}")


def _fit_hits(options: FitOptions, intake: Intake) -> FloatModel:
    recordings, zones = gather(intake.files, intake.window, intake.site, options.noise_kinds)
    simulated = None
    if options.transfer == "published":
        require_every_zone(recordings, zones, "--transfer published")
        simulated = intake.to_transfer_from(recordings, np.random.default_rng([options.seed, 2]))
    elif intake.own:
        simulated, own_zones = intake.own_hits()
        require(
            own_zones == zones,
            f"--pretrain has zones {', '.join(own_zones) or '(none)'}, "
            f"but --hits has {', '.join(zones) or '(none)'}",
        )
    model = HitsFit(recordings, simulated, zones, intake.window, options).model(intake.acquisition)
    model = replace(model, card=replace(model.card, site=intake.site))
    save_model(options.output, model)
    (options.output / "fit.png").unlink(missing_ok=True)
    return model


def _fit_site(options: FitOptions, site: Site, intake: Intake) -> FloatModel:
    from zone_training import plots

    recordings = gather(intake.files, intake.window, site, options.noise_kinds)[0] if intake.files else None
    design = Design(options.arch, options.width) if options.arch in WIDTHS else Design()
    session = SiteFit(site, intake.window, intake.acquisition, options.effort, options.seed, design)
    if intake.own:
        result = session.with_own_results(intake.own_hits()[0], recordings)
    else:
        session.check_cost()
        if fault := layout.LayoutStudy(site).judge(Specimen.as_drawn(site).sensors_mm).fault():
            raise UserError(
                f"{options.site}: {fault}. For a better sensor position, run edge-train check {options.site}"
            )
        result = session.with_simulation(recordings)
    save_model(options.output, result.model)
    picture = options.output / "fit.png"
    plots.save_fit(picture, site, result.checked_xy_mm, result.found_xy_mm, result.attachment_strength)
    return result.model
