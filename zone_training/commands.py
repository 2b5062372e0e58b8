"""What `edge-train` does, once its arguments are parsed."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from edge.schema import require
from edge.site import Site, load_site
from export.model_folder import FloatModel, check_destination, save_model
from firmware_bridge.errors import UserError
from firmware_bridge.hit_file import load_hits
from zone_training import layout, trainer, windows
from zone_training.fit_hits import HitsFit
from zone_training.fit_site import SiteFit
from zone_training.options import FitOptions
from zone_training.progress import progress_bar, say
from zone_training.recordings import HitFiles, choose_channels, gather
from zone_training.waves.specimen import Specimen

_WORTH_MOVING = 0.01  # of the layout's score
_NOTABLE_MIX_UP = 0.04


def fit(options: FitOptions) -> None:
    trainer.spare_one_core()
    check_destination(options.output)
    files, own = ({path: load_hits(path) for path in paths} for paths in (options.hits, options.pretrain))
    model = _fit_site(options, options.site, files, own) if options.site else _fit_hits(options, files, own)
    print(*model.card.summary, sep="\n")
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


def _fit_hits(options: FitOptions, files: HitFiles, own: HitFiles) -> FloatModel:
    require(
        not own or options.arch != "matched", "--arch matched learns nothing from --pretrain; leave one out"
    )
    window = windows.window_for_hits(files | own, choose_channels(files | own, options.channels))
    recordings, zones = gather(files, window, None, options.noise_kinds)
    session = HitsFit(recordings, zones, window, options.effort, np.random.default_rng(options.seed))
    if own:
        simulated, own_zones = gather(own, window, None, [])
        require(
            own_zones == zones,
            f"--pretrain has zones {', '.join(own_zones)}, but --hits has {', '.join(zones)}",
        )
        session.pretrain(simulated)
    model = session.model(options.arch, windows.calibration_settings(files, None))
    save_model(options.output, model)
    (options.output / "fit.png").unlink(missing_ok=True)
    return model


def _fit_site(options: FitOptions, site_path: Path, files: HitFiles, own: HitFiles) -> FloatModel:
    from zone_training import plots

    require(
        options.arch != "matched",
        "--arch matched only recognizes calibration points; leave it out with --site",
    )
    site, channels = _sensors_in_use(load_site(site_path), files | own, options.channels)
    window = windows.window_for_site(site, files | own, channels)
    recordings = gather(files, window, site, options.noise_kinds)[0] if files else None
    session = SiteFit(site, window, windows.calibration_settings(files, site), options.effort, options.seed)
    if own:
        result = session.with_own_results(gather(own, window, site, [])[0], recordings)
    else:
        session.check_cost()
        if fault := layout.LayoutStudy(site).judge(Specimen.as_drawn(site).sensors_mm).fault():
            raise UserError(
                f"{site_path}: {fault}. For a better sensor position, run edge-train check {site_path}"
            )
        result = session.with_simulation(recordings)
    save_model(options.output, result.model)
    picture = options.output / "fit.png"
    plots.save_fit(picture, site, result.checked_xy_mm, result.found_xy_mm, result.attachment_strength)
    return result.model


def _sensors_in_use(site: Site, files: HitFiles, chosen: list[int]) -> tuple[Site, tuple[int, ...]]:
    """The site with a sensor for each channel in use. Sensors are listed in the order of their channels."""
    count = len(site.sensors)
    channels = (
        choose_channels(files, chosen) if files else tuple(sorted(set(chosen))) or tuple(range(1, count + 1))
    )
    if len(channels) == count:
        return site, channels
    require(
        chosen and 1 <= channels[0] <= channels[-1] <= count,
        f"the site has {count} sensors, but {len(channels)} channels are in use; "
        "list a sensor for each channel, or choose channels with --channel",
    )
    return replace(site, sensors=tuple(site.sensors[channel - 1] for channel in channels)), channels
