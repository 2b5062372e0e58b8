"""What `edge-train check` does."""

from edge.site import Site
from firmware_bridge.errors import UserError
from zone_training import layout, plots
from zone_training.options import CheckOptions
from zone_training.progress import progress_bar, say

_WORTH_MOVING = 0.01  # of the layout's score
_NOTABLE_MIX_UP = 0.04


def check(options: CheckOptions, site: Site) -> None:
    sensors_mm = tuple(sensor.position_mm for sensor in site.sensors)
    with progress_bar("Trying sensor positions", layout.SEARCH_TRIALS) as bar:
        study = layout.LayoutStudy(site)
        drawn = study.judge()
        (x, y), best = study.best_position(drawn, bar.update)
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
    plots.save_layouts(options.output, site, layouts)
    say(f"Wrote {options.output}.")
    if fault := drawn.fault():
        raise UserError(f"{options.site}: {fault}")
