"""The files named on the command line, read and brought to one window."""

from dataclasses import dataclass, replace
from functools import cached_property

from edge.conversion import Window
from edge.schema import require
from edge.site import Site, load_site
from firmware_bridge.hit_file import load_hits
from firmware_bridge.hits import Acquisition
from zone_training import windows
from zone_training.gathering import HitFiles, choose_channels, gather
from zone_training.options import NetworkOptions
from zone_training.recordings import Recordings


@dataclass(frozen=True, eq=False)
class Intake:
    files: HitFiles
    own: HitFiles  # the user's own simulations
    site: Site | None
    window: Window
    acquisition: Acquisition

    @cached_property
    def own_hits(self) -> tuple[Recordings, tuple[str, ...]]:
        return gather(self.own, self.window, self.site, [])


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
