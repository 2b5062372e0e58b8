"""The files named on the command line, read and brought to one window."""

from dataclasses import dataclass, replace

import numpy as np

from edge.conversion import Window
from edge.schema import require
from edge.site import Site, load_site
from firmware_bridge.hit_file import load_hits
from firmware_bridge.hits import Acquisition
from zone_training import simulated, windows
from zone_training.augment import Rng
from zone_training.options import NetworkOptions
from zone_training.recordings import NO_ZONE, HitFiles, Recordings, choose_channels, gather


@dataclass(frozen=True, eq=False)
class Intake:
    files: HitFiles
    own: HitFiles  # the user's own simulations
    site: Site | None
    window: Window
    acquisition: Acquisition

    def own_hits(self) -> tuple[Recordings, tuple[str, ...]]:
        return gather(self.own, self.window, self.site, [])

    def to_transfer_from(self, measured: Recordings, rng: Rng) -> Recordings:
        """The hits that the published recipe pre-trains on. Their zones need not be the measured hits'."""
        if self.own:
            own, zones = self.own_hits()
            require(zones, "no hit of --pretrain has a zone label; add them")
            return own[own.zone_index != NO_ZONE]
        if self.site:
            kinds = set(np.unique(measured.kind[~measured.is_noise]).tolist())
            return simulated.from_drawing(self.site, self.window, kinds, simulated.PUBLISHED_COUNT, rng)
        return simulated.from_stand_in(self.window, simulated.PUBLISHED_COUNT, rng)


def take_in(options: NetworkOptions) -> Intake:
    files, own = ({path: load_hits(path) for path in paths} for paths in (options.hits, options.pretrain))
    if options.site:
        site, channels = _sensors_in_use(load_site(options.site), files | own, options.channels)
        window = windows.window_for_site(site, files | own, channels)
        return Intake(files, own, site, window, windows.calibration_settings(files, site))
    window = windows.window_for_hits(files | own, choose_channels(files | own, options.channels))
    return Intake(files, own, None, window, windows.calibration_settings(files, None))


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
