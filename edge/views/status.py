"""edge-node status"""

import json
from pathlib import Path

from edge.node.commands import reading
from edge.node.messages import printable
from edge.node.rules import CLEAR
from edge.views.snapshot import UNLOCATED, about, take_snapshot
from edge.views.words import columns, moment, short, unix_s

_MOST_CLEAR_ZONES = 12


def status(folder: Path, as_json: bool = False) -> str:
    with reading(folder) as database:
        now = take_snapshot(database, folder)
    if as_json:
        fields = ("status", "problems", "zones", "unlocated", "alerts", "health")
        return json.dumps({"name": now.drawing.node} | {name: getattr(now, name) for name in fields})
    lines = [printable(f"{now.drawing.node or folder}: {now.headline[1]}")]
    lines += [printable(f"  ! {problem}") for problem in now.problems]
    lines += ["", *columns(now.facts()), ""]
    clear = [zone for zone, level in now.levels.items() if level == CLEAR]
    hidden = set(sorted(clear, key=lambda zone: -now.zones[zone]["total_hits"])[_MOST_CLEAR_ZONES:])
    rows = [("ZONE", "LEVEL", "HITS", "ENERGY (eu)", "PEAK (dB)")]
    for zone, saved in (*now.zones.items(), (f"({UNLOCATED})", now.unlocated)):
        if zone not in hidden:
            hits, peak_db = saved["total_hits"], saved["peak_amplitude_db"]
            peak = f"{peak_db:.0f}" if hits else ""
            rows.append((zone, saved["level"], f"{hits:,}", short(saved["total_energy_eu"]), peak))
    lines += columns(rows) + [f"and {len(hidden)} quieter zones, all clear"] * bool(hidden)
    if now.alerts:
        rows = [
            (moment(unix_s(alert["time"])), alert["level"], about(alert), alert["reason"], "")
            for alert in now.alerts
        ]
        lines += ["", *columns([("LATEST ALERTS (UTC)", "", "", "", ""), *rows])]
    return "\n".join(lines)
