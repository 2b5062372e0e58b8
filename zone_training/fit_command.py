"""What `edge-train fit` does."""

from dataclasses import replace

import numpy as np
import torch

from edge.schema import require
from edge.site import Site
from export.model_folder import FloatModel, save_model
from firmware_bridge.errors import UserError
from zone_training import layout
from zone_training.fit_hits import HitsFit
from zone_training.fit_site import SiteFit
from zone_training.gathering import gather
from zone_training.intake import Intake
from zone_training.networks.design import Design
from zone_training.options import WIDTHS, FitOptions
from zone_training.progress import say
from zone_training.recordings import require_every_zone
from zone_training.simulated import to_transfer_from


def fit(options: FitOptions, intake: Intake) -> None:
    torch.manual_seed(options.seed)  # for dropout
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


def _fit_hits(options: FitOptions, intake: Intake) -> FloatModel:
    recordings, zones = gather(intake.files, intake.window, intake.site, options.noise_kinds)
    simulated = None
    if options.transfer == "published":
        require_every_zone(recordings, zones, "--transfer published")
        simulated = to_transfer_from(intake, recordings, np.random.default_rng([options.seed, 2]))
    elif intake.own:
        simulated, own_zones = intake.own_hits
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
        result = session.with_own_results(intake.own_hits[0], recordings)
    else:
        session.check_cost()
        if fault := layout.LayoutStudy(site).judge().fault():
            raise UserError(
                f"{options.site}: {fault}. For a better sensor position, run edge-train check {options.site}"
            )
        result = session.with_simulation(recordings)
    save_model(options.output, result.model)
    picture = options.output / "fit.png"
    plots.save_fit(picture, site, result.checked_xy_mm, result.found_xy_mm, result.attachment_strength)
    return result.model
