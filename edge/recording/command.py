"""edge-node record, and its check mode."""

import math
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from edge.bundle import load_bundle
from edge.conversion import Window, samples_needed
from edge.locator import Locator
from edge.node import deployment, fit, requests
from edge.node.config import NodeConfig
from edge.node.messages import printable
from edge.noise import MARGIN_DB
from edge.recording import drift, plan
from edge.recording.calibration_file import load_breaks, require_same_settings, save_breaks
from edge.recording.session import Session, tell
from edge.recording.sources import NodeSource, PortSource, Source
from edge.schema import require
from edge.site import Site, load_site
from firmware_bridge.errors import UserError
from firmware_bridge.hits import Acquisition
from firmware_bridge.link import Driver
from firmware_bridge.native.driver import NativeDriver
from firmware_bridge.spotwave.driver import SpotWaveDriver
from firmware_bridge.stream import Losses

_SLACK_SAMPLES = 2  # a record that ends with its hit may fall this far short
_DEAF_DB = 90.0  # a spotWave measures its noise best while nothing triggers it


class RecordOptions(NamedTuple):
    site: Path | None
    output: Path
    points: int | None
    threshold_db: float | None
    double_s: float
    minutes: float


def calibrate(config: NodeConfig, options: RecordOptions) -> int:
    site, path = load_site(options.site or "site.toml"), options.output
    targets = plan.calibration_plan(site, options.points or plan.CALIBRATION_POINTS)
    session = Session(targets, site, load_breaks(path, targets))
    path.parent.mkdir(parents=True, exist_ok=True)
    require(os.access(path.parent, os.W_OK), f"{path.parent} cannot be written; name another file with -o")
    first = next((kept.hit for kept in session.breaks.values()), None)
    with ExitStack() as cleanup, suppress(KeyboardInterrupt):
        resumed_db = None if first is None else first.acquisition.threshold_db
        source = _calibration_source(config, options, site, resumed_db, cleanup)
        description, drawn = source.description, site.acquisition
        require(
            description.channels >= len(site.sensors),
            f"the site has {len(site.sensors)} sensors, and the front end sends {description.channels}",
        )
        if first is not None:
            require_same_settings(path, first, description.acquisition, description.channels)
            tell(f"Resuming {path}, which holds {len(session.breaks)} of {len(targets)} breaks.")
        wanted = math.ceil(drawn.samples * description.acquisition.sample_rate_hz / drawn.sample_rate_hz)
        samples = max(wanted, description.shortest_samples)

        def save(_place: int) -> str:
            save_breaks(path, targets, session.breaks, samples)
            return ""

        _advise(source)
        session.run(source, options.double_s, description.shortest_samples or wanted - _SLACK_SAMPLES, save)
    return _conclude(session, path, options.site or Path("site.toml"))


def check(config: NodeConfig, options: RecordOptions) -> int:
    require(options.threshold_db is None, "a check uses the deployed threshold; leave --threshold-db out")
    levels_db = drift.calibration_levels_db(options.output)
    trials: dict[int, drift.Trial] = {}
    with ExitStack() as cleanup, suppress(KeyboardInterrupt):
        source, locator = _check_source(config, options, cleanup)
        card, description = locator.card, source.description
        require(card.zones, "this bundle knows kinds but no zones, so there is nothing to check")
        require(not (misfit := fit.mismatch(description, card)), f"the front end cannot feed it: {misfit}")
        if difference := fit.differences(description.acquisition, card):
            tell(f"Note that {difference}.")
        site = load_site(options.site) if options.site else card.site
        require(
            site is None or set(card.zones) <= set(site.zone_outlines_mm),
            f"{options.site} lacks some of the bundle's zones; give the site that it was fitted on",
        )
        session = Session(plan.check_plan(card.zones, site, options.points), site, {})

        def score(place: int) -> str:
            trials.pop(place, None)
            if (fresh := session.breaks.get(place)) is None:
                return ""
            target = session.plan[place]
            (located,) = locator.locate(fit.as_model_channels(fresh.hit, description, card))
            change_db = fresh.amplitude_db - levels_db[target] if target in levels_db else None
            trials[place] = drift.Trial(target, located, change_db)
            return f"; {trials[place]}"

        _advise(source)
        fewest = samples_needed(card.preprocessing.window, description.acquisition) - _SLACK_SAMPLES
        session.run(source, options.double_s, description.shortest_samples or fewest, score)
    is_sound, lines = drift.verdict(list(trials.values()), options.output)
    print("\n".join(map(printable, lines)))
    return 0 if is_sound else 1


def _calibration_source(
    config: NodeConfig, options: RecordOptions, site: Site, resumed_db: float | None, cleanup: ExitStack
) -> Source:
    is_running = requests.is_running(config.state_folder)
    require(
        options.threshold_db is None or (config.protocol == "spotwave" and not is_running),
        "--threshold-db sets a spotWave that no node is reading; set another front end's on the device, "
        "and a node's under [spotwave] in node.toml",
    )
    if is_running:
        return NodeSource(config.state_folder, options.minutes, "calibration", cleanup)
    if config.protocol == "native":
        return PortSource(config, NativeDriver, cleanup)
    with ExitStack() as probe:
        tell("Measuring the noise; keep the structure quiet.")
        noise_db = PortSource(config, _spotwave(site, _DEAF_DB), probe).noise_db
    choices = (options.threshold_db, resumed_db, config.spotwave.threshold_db)
    proposed_db = max(site.acquisition.threshold_db, math.ceil((noise_db or 0) + MARGIN_DB))
    threshold_db = next((choice for choice in choices if choice is not None), proposed_db)
    source = PortSource(config, _spotwave(site, threshold_db), cleanup)
    source.noise_db = noise_db
    return source


def _spotwave(site: Site, threshold_db: float) -> Callable[[Losses], Driver]:
    drawn, channels = site.acquisition, tuple(range(1, len(site.sensors) + 1))
    window = Window(drawn.sample_rate_hz, drawn.samples, channels, drawn.pretrigger, drawn.band_hz[1])
    acquisition = Acquisition(drawn.sample_rate_hz, 1.0, drawn.pretrigger, band_hz=drawn.band_hz)
    try:
        return partial(SpotWaveDriver, fit.spotwave_setup_for(window, acquisition, threshold_db))
    except UserError as error:
        raise UserError(f"a spotWave cannot record as the site file says: {error}") from None


def _check_source(config: NodeConfig, options: RecordOptions, cleanup: ExitStack) -> tuple[Source, Locator]:
    if not requests.is_running(config.state_folder):
        deployed = deployment.current(config)
        return PortSource(config, deployed.driver, cleanup), deployed.locator
    source = NodeSource(config.state_folder, options.minutes, "a check", cleanup)
    bundle = load_bundle(source.bundle_path)
    require(
        bundle.version == source.version,
        f"{source.bundle_path} is no longer the bundle that the node runs; restart the node",
    )
    return source, Locator(bundle, config.runtime)


def _advise(source: Source) -> None:
    threshold_db = source.description.acquisition.threshold_db
    setting = "states no threshold" if threshold_db is None else f"is set to {threshold_db:g} dB"
    if source.noise_db is None:
        tell(f"The front end reports no noise level, so no threshold is proposed. It {setting}.")
        return
    proposed_db = math.ceil(source.noise_db + MARGIN_DB)
    tell(
        f"The noise is {source.noise_db:.0f} dB, so the proposed threshold is {proposed_db} dB or more. "
        f"The front end {setting}."
    )
    if threshold_db is not None and threshold_db < proposed_db:
        tell("WARNING: noise will trigger it. Stop, raise the threshold, and start again.")


def _conclude(session: Session, path: Path, site: Path) -> int:
    count, total = len(session.breaks), len(session.plan)
    print(f"{path} holds {count} of {total} lead breaks." if count else "Nothing was recorded.")
    if clipped := [str(session.plan[place]) for place, kept in session.breaks.items() if kept.is_clipped]:
        print(printable(f"{len(clipped)} of them clipped: {'; '.join(clipped)}."))
    if count < total:
        print("Run the same command to record the rest.")
    if count:
        print(f"To train: edge-train fit --site {site} --hits {path}")
    return 0 if count else 1
