"""Which bundle is in use. An update lives in the state folder, and never touches the configured file."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from edge.bundle import Bundle, load_bundle, save_bundle
from edge.locator import Locator
from edge.node import fit
from edge.node.config import NodeConfig
from edge.node.requests import hand_over
from edge.node.rule_settings import Rules, check_kinds
from edge.schema import build, require
from firmware_bridge.errors import UserError
from firmware_bridge.link import Driver
from firmware_bridge.native.driver import NativeDriver
from firmware_bridge.spotwave.driver import SpotWaveDriver
from firmware_bridge.spotwave.protocol import Setup
from firmware_bridge.stream import Losses

_RECORD = "update.json"


@dataclass(frozen=True)
class Update:
    configured: str  # the configured bundle's version then; once that changes, the update lapses
    active: str
    previous: str


@dataclass(frozen=True)
class Deployment:
    """A bundle that has passed every check that needs no front end."""

    locator: Locator
    rules: dict[str | None, Rules]
    spotwave: Setup | None
    is_update: bool = False
    problem: str | None = None  # why an update is not in use

    def driver(self, losses: Losses) -> Driver:
        return NativeDriver(losses) if self.spotwave is None else SpotWaveDriver(self.spotwave, losses)


def deploy(bundle: Bundle, config: NodeConfig) -> Deployment:
    rules = config.rules_for(bundle.card.zones)
    check_kinds(rules, bundle.card.readout.kinds)
    is_spotwave = config.protocol == "spotwave"
    setup = fit.spotwave_setup(bundle.card, config.spotwave.threshold_db) if is_spotwave else None
    return Deployment(Locator(bundle, config.runtime), rules, setup)


def current(config: NodeConfig) -> Deployment:
    """The latest update, or else the configured bundle."""
    configured, problem = load_bundle(config.bundle), None
    try:
        update = read_update(config.state_folder)
        if update and update.configured == configured.version != update.active:
            bundle = load_bundle(kept_path(config.state_folder, update.active))
            return replace(deploy(bundle, config), is_update=True)
    except UserError as error:
        problem = f"the updated bundle cannot be used, so {config.bundle} is: {error}"
    return replace(deploy(configured, config), problem=problem)


def kept_path(folder: Path, version: str) -> Path:
    require(re.fullmatch(r"\w+", version), f"'{version}' is no bundle version")
    return folder / f"bundle-{version}.aez"


def read_update(folder: Path) -> Update | None:
    try:
        return build(Update, json.loads((folder / _RECORD).read_text()))
    except FileNotFoundError:
        return None
    except ValueError:
        raise UserError(f"{folder / _RECORD} is damaged; run edge-node update again") from None


def record_update(config: NodeConfig, old: Bundle, new_version: str) -> None:
    """One rename makes the new bundle that of the next start too, and keeps the old one to roll back to."""
    folder = config.state_folder
    if not kept_path(folder, old.version).exists():
        save_bundle(kept_path(folder, old.version), old)
    update = Update(load_bundle(config.bundle).version, new_version, old.version)
    hand_over(folder / _RECORD, json.dumps(asdict(update)).encode())
    wanted = {kept_path(folder, version) for version in (new_version, old.version)}
    for path in set(folder.glob("bundle-*.aez")) - wanted:
        with suppress(OSError):
            path.unlink()
