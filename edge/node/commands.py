"""edge-node ack and edge-node update: the asking side."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from edge.node import requests, store
from edge.node.config import NodeConfig
from edge.schema import require
from firmware_bridge.errors import UserError

_WHICH_NODE = "give the --config, --name or --state that the node runs with"


def subject(alert: dict[str, Any]) -> str:
    """What an alert is about, as `edge-node ack` takes it."""
    return str(alert["zone"] or alert.get("cause") or alert["type"])


@contextmanager
def reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """A node's store, read-only, whether or not the node runs."""
    path = folder / store.FILE_NAME
    require(path.exists(), f"no node has run on {folder}; {_WHICH_NODE}")
    try:
        with closing(store.connect(path)) as database:
            store.check_version(database, path)
            yield database
    except sqlite3.Error as error:
        raise UserError(
            f"{path}: cannot be read ({error}); run this as the node's user, or with sudo"
        ) from None


def saved_state(folder: Path) -> dict[str, Any]:
    with reading(folder) as database:
        return store.read_state(database, {})


def list_critical(config: NodeConfig) -> str:
    standing = saved_state(config.state_folder).get("critical", {})
    if not standing:
        return f"no critical alert stands in {config.state_folder}"
    return f"these critical alerts stand:{_listing(standing)}"


def acknowledge(config: NodeConfig, names: list[str], is_all: bool) -> str:
    standing = saved_state(config.state_folder).get("critical", {})
    listing = _listing(standing)
    if not standing and not names:
        return list_critical(config)
    require(
        names or is_all or len(standing) == 1,
        f"several critical alerts stand; name those to acknowledge, or give --all:{listing}",
    )
    chosen = list(standing) if is_all or not names else []
    for name in names:
        # A zone that happens to be called "store" or "unlocated" means the zone.
        found = [key for key, alert in standing.items() if name in (key, alert["zone"])]
        found = found or [key for key, alert in standing.items() if name == subject(alert)]
        require(
            found,
            f"'{name}' has no critical alert; "
            + (f"these stand:{listing}" if standing else "none stands, and warnings clear by themselves"),
        )
        chosen += found
    return _ask_or_leave(config.state_folder, {"action": "ack", "alerts": chosen})


def recommission(config: NodeConfig) -> str:
    saved_state(config.state_folder)
    return _ask_or_leave(config.state_folder, {"action": "recommission"})


def update(config: NodeConfig, path: Path | None) -> str:
    """Swap in the bundle at `path`; with none, roll back."""
    from edge.bundle import load_bundle  # ack has no need of a runtime
    from edge.locator import Locator
    from edge.node.deployment import kept_path

    folder = config.state_folder
    bundle = None if path is None else load_bundle(path)
    require(requests.is_running(folder), f"no node is running on {folder}; start it, or {_WHICH_NODE}")
    if path is None or bundle is None:
        return requests.ask(folder, {"action": "rollback"})
    # A runtime that crashes on the new network takes this command down, and not the node.
    Locator(bundle, config.runtime)
    copy = kept_path(folder, bundle.version)
    was_kept = copy.exists()
    requests.hand_over(copy, path.read_bytes())
    try:
        return requests.ask(folder, {"action": "update", "version": bundle.version})
    except requests.RefusalError:
        if not was_kept:
            copy.unlink(missing_ok=True)
        raise


def _listing(standing: dict[str, Any]) -> str:
    return "".join(
        f"\n  {subject(alert)}: {alert['reason']}, at {alert['time']}" for alert in standing.values()
    )


def _ask_or_leave(folder: Path, request: requests.Request) -> str:
    if requests.is_running(folder):
        return requests.ask(folder, request)
    requests.leave(folder, request)
    return "the node is not running; it will do this when it starts"
