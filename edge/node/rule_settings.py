"""The default alert rules, and how node.toml changes them (docs/alerts.md)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from edge.model_card import Kind
from edge.schema import require, suggestion

MAX_RULES = 64
_HOUR_S, _DAY_S = 3600.0, 86_400.0


@dataclass(frozen=True)
class Rule:
    """It trips when one window holds `hits` hits and `energy_eu`, counting only hits of `amplitude_db`."""

    window_s: float
    level: Literal["warning", "critical"] = "warning"
    hits: int = 1
    energy_eu: float = 0.0
    amplitude_db: float = -float("inf")
    kinds: tuple[str, ...] = ()  # only hits of these kinds count; empty is all
    enabled: bool = True


DEFAULT_RULES = {
    "burst": Rule(10.0, hits=20),
    "sustained": Rule(600.0, "critical", hits=300),
    "loud": Rule(_HOUR_S, hits=5, amplitude_db=90.0),
    "energy": Rule(_HOUR_S, hits=10, energy_eu=1e8),
    "growth": Rule(_DAY_S, hits=200),
    "fatigue": Rule(7 * _DAY_S, "critical", hits=2000),
}
DEFAULT_NOISE_RULES = {"rise": Rule(600.0, hits=100), "persistent": Rule(_DAY_S, hits=2000)}
NOISE = ""  # stands beside the zones' names, none of which is empty


@dataclass(frozen=True)
class RuleChange:
    window_s: float | None = None
    level: Literal["warning", "critical"] | None = None
    hits: int | None = None
    energy_eu: float | None = None
    amplitude_db: float | None = None
    kinds: tuple[str, ...] | None = None
    enabled: bool | None = None

    def __post_init__(self) -> None:
        require(self.window_s is None or self.window_s > 0, "window_s must be above 0")
        require(self.hits is None or self.hits >= 1, "hits must be at least 1")
        require(self.energy_eu is None or self.energy_eu >= 0, "energy_eu must be at least 0")
        require(0 <= (self.amplitude_db or 0) <= 200, "amplitude_db must be 0 to 200 (in dB over 1 µV)")


Rules = dict[str, Rule]
RuleChanges = dict[str, RuleChange]


def rules_by_zone(
    everywhere: RuleChanges,
    by_zone: dict[str, RuleChanges],
    unlocated: RuleChanges,
    noise: RuleChanges,
    zones: Sequence[str],
) -> dict[str | None, Rules]:
    """The rules in force for each zone; under `None` for hits with no zone, and under `NOISE` for noise."""
    for zone in by_zone:
        hint = suggestion(zone, zones) if zones else "it knows kinds alone, so use [rules]"
        require(zone and zone in zones, f"[zones.{zone}] is no zone of the bundle; {hint}")
    common = _changed(DEFAULT_RULES, everywhere, "rules")
    rules: dict[str | None, Rules] = {
        zone: _changed(common, by_zone.get(zone, {}), f"zones.{zone}") for zone in zones
    }
    rules[None] = _changed(common, unlocated, "unlocated")
    rules[NOISE] = _changed(DEFAULT_NOISE_RULES, noise, "noise")
    for name, rule in rules[NOISE].items():
        require(rule.level == "warning", f"[noise.{name}] cannot be critical: noise is no damage")
    return {zone: {name: rule for name, rule in own.items() if rule.enabled} for zone, own in rules.items()}


def check_kinds(rules: dict[str | None, Rules], kinds: Sequence[Kind]) -> None:
    """A rule that names a kind which never reaches it would stay silent for ever."""
    is_noise = {kind.name: kind.is_noise for kind in kinds}
    for zone, own in rules.items():
        for name, kind in ((name, kind) for name, rule in own.items() for kind in rule.kinds):
            naming = f"rule '{name}' names the kind '{kind}'"
            hint = suggestion(kind, is_noise) if kinds else "it was taught no kinds"
            require(kind in is_noise, f"{naming}, which the bundle does not know; {hint}")
            require(is_noise[kind] or zone != NOISE, f"{naming}, which is no noise; move it to [rules]")
            require(zone == NOISE or not is_noise[kind], f"{naming}, which is noise; move it to [noise]")


def _changed(rules: Rules, changes: RuleChanges, where: str) -> Rules:
    rules = dict(rules)
    require(len({name.lower() for name in changes}) == len(changes), f"[{where}] names one rule twice")
    for typed_name, change in changes.items():
        name = typed_name.lower()
        given = {key: value for key, value in vars(change).items() if value is not None}
        if name not in rules:
            require(
                "window_s" in given and given.keys() & {"hits", "energy_eu", "amplitude_db", "kinds"},
                f"[{where}.{typed_name}] is a new rule, so it needs window_s, and hits, energy_eu, "
                f"amplitude_db or kinds. To change a rule, use its name: {suggestion(name, rules)}",
            )
        rules[name] = replace(rules.get(name, Rule(1.0)), **given)
    require(len(rules) <= MAX_RULES, f"[{where}] has {len(rules)} rules; the limit is {MAX_RULES}")
    return rules
