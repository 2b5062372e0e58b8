"""node.toml, and the options that override it (docs/node.md)."""

import os
import socket
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from edge.boards import Board, detect_board, load_board
from edge.node.rule_settings import RuleChanges, Rules, rules_by_zone
from edge.schema import read_toml, require

FORMAT_VERSION = 1


@dataclass(frozen=True)
class MqttSettings:
    url: str | None = None
    username: str | None = None
    password_file: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    wait_for_subscriber: bool = True  # an alert that the broker had nobody to give to is not yet delivered
    alerts_per_s: float = 500.0

    def __post_init__(self) -> None:
        require(self.alerts_per_s >= 1, "alerts_per_s must be at least 1")


@dataclass(frozen=True)
class StoreSettings:
    limit_mb: float | None = None  # None: the board's

    def __post_init__(self) -> None:
        require(self.limit_mb is None or self.limit_mb >= 1, "limit_mb must be at least 1")


@dataclass(frozen=True)
class HealthSettings:
    interval_s: float = 30.0
    silent_s: float = 5.0
    noise_drop_db: float = 10.0
    noise_rise_db: float = 15.0
    pulse_interval_s: float = 3600.0  # 0 is never
    pulse_change_db: float = 6.0

    def __post_init__(self) -> None:
        for name in ("interval_s", "noise_drop_db", "noise_rise_db", "pulse_change_db"):
            require(getattr(self, name) > 0, f"{name} must be above 0")
        require(self.silent_s >= 2, "silent_s must be at least 2, since heartbeats come once a second")
        require(self.pulse_interval_s >= 0, "pulse_interval_s must be above 0, or 0 for never")


@dataclass(frozen=True)
class SpotWaveSettings:
    threshold_db: float | None = None  # None: the bundle's

    def __post_init__(self) -> None:
        require(0 <= (self.threshold_db or 0) <= 120, "threshold_db must be 0 to 120 (in dB over 1 µV)")


@dataclass(frozen=True)
class NodeConfig:
    name: str = field(default_factory=socket.gethostname)
    bundle: str = "model.aez"
    port: str | None = None
    protocol: Literal["native", "spotwave"] = "native"
    baud: int = 921_600
    runtime: Literal["onnx", "tflite"] | None = None
    board: str | None = None
    state: str | None = None
    log: str | None = None
    page: str | None = None  # PORT, or HOST:PORT
    unattended: bool = False
    mqtt: MqttSettings = field(default_factory=MqttSettings)
    store: StoreSettings = field(default_factory=StoreSettings)
    health: HealthSettings = field(default_factory=HealthSettings)
    spotwave: SpotWaveSettings = field(default_factory=SpotWaveSettings)
    rules: RuleChanges = field(default_factory=dict)
    zones: dict[str, RuleChanges] = field(default_factory=dict)
    unlocated: RuleChanges = field(default_factory=dict)
    noise: RuleChanges = field(default_factory=dict)
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        require(self.format_version <= FORMAT_VERSION, "its format_version is newer; upgrade aezone")
        require(
            self.name.strip(". ") and self.name.isprintable() and len(quote(self.name, safe="")) <= 200,
            "name must be printable text, not empty and not over 200 characters",
        )
        require(50 <= self.baud <= 100_000_000, "baud must be 50 to 100,000,000")
        self.rules_for(tuple(self.zones))
        _ = self.page_address

    @property
    def page_address(self) -> tuple[str, int]:
        host, _, port = ("0" if self.page is None else self.page).strip().rpartition(":")
        require(
            port.isdecimal() and int(port) < 65536 and "/" not in host,
            f"page must be a port such as 8080, or HOST:PORT, not '{self.page}'",
        )
        return host.strip("[]") or "127.0.0.1", int(port)

    def rules_for(self, zones: tuple[str, ...]) -> dict[str | None, Rules]:
        return rules_by_zone(self.rules, self.zones, self.unlocated, self.noise, zones)

    @cached_property
    def board_profile(self) -> Board:
        return load_board(self.board) if self.board else detect_board()

    @property
    def store_limit_bytes(self) -> int:
        return round(1e6 * (self.store.limit_mb or self.board_profile.store_limit_mb))

    @property
    def state_folder(self) -> Path:
        if self.state:
            return Path(self.state)
        base = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
        return Path(base) / "aezone" / quote(self.name, safe="")


def load_config(path: Path | None, options: dict[str, Any]) -> NodeConfig:
    """The file's settings, under the options that are given. Those of [mqtt] start with "mqtt_"."""
    config = NodeConfig()
    if path is not None:
        config = _beside(path, read_toml(NodeConfig, path), ("bundle", "port", "state", "log"))
        files = ("password_file", "ca_file", "cert_file", "key_file")
        config = replace(config, mqtt=_beside(path, config.mqtt, files))
    mqtt = {key.removeprefix("mqtt_"): value for key, value in options.items() if key.startswith("mqtt_")}
    return _overridden(config, options | {"mqtt": _overridden(config.mqtt, mqtt)})


def _overridden(settings: Any, options: dict[str, Any]) -> Any:
    return replace(settings, **{key: options[key] for key in vars(settings) if options.get(key) is not None})


def _beside(config_path: Path, settings: Any, keys: tuple[str, ...]) -> Any:
    """Paths in the file are relative to the file, wherever the node is started."""
    given = {key: text for key in keys if (text := getattr(settings, key))}
    paths = {key: str(config_path.parent / Path(text).expanduser()) for key, text in given.items()}
    return replace(settings, **paths)
