"""The demo's three steps, and its account of them."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from edge.bundle import load_bundle
from edge.locator import LocatedHit
from edge.schema import require
from edge.views.text_map import LEGEND, draw_map
from export.command import run_export
from export.replay import replay
from firmware_bridge.hit_file import load_hits
from firmware_bridge.hits import Hits

DATA = Path(__file__).parent / "demo_data"
_HITS_PER_S = 60
_CLOCK_SPEED = 20  # alert rules run on the front end's clock, so they see 3 hits a second


def tell() -> None:
    truth = load_hits(DATA / "hits.npz")
    print(
        "aezone demo. The plate and its hits are simulated; export, serial link and node are the real ones."
    )
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder) / "model.aez"
        _heading("1. Quantize the model and check it against float (edge-export --int8)")
        _say(line.replace(str(bundle), bundle.name) for line in run_export(DATA / "model", bundle))
        site = load_bundle(bundle).card.site
        _heading(
            f"2. Replay {len(truth)} hits to the node over a pseudo-terminal (edge-emulate, edge-node run)"
        )
        hits, alerted = _listen(bundle, len(truth))
    _heading("3. Where the node placed the hits")
    if site:
        places = np.array(
            [(hit["x_mm"], hit["y_mm"]) for hit in hits if hit["zone"] and hit["x_mm"] is not None]
        )
        width_mm, height_mm = site.plate.size_mm
        _say([f"A {width_mm:g} × {height_mm:g} mm plate", *draw_map(site, places, alerted), LEGEND, ""])
    _say(_scores(hits, truth))


def _listen(bundle: Path, count: int) -> tuple[list[LocatedHit], set[str]]:
    hits: list[LocatedHit] = []
    alerted = set()
    options = ["--rate", str(_HITS_PER_S), "--clock-speed", str(_CLOCK_SPEED)]
    for topic, message in replay(bundle, DATA / "hits.npz", count, emulator_options=options):
        if topic == "hit":
            hits.append(message)
            if len(hits) <= 3 or len(hits) % 50 == 0:
                place = f"zone {message['zone']}" if message["zone"] else "no zone"
                level = f"confidence {message['confidence']:.2f}, {message['amplitude_db']:.0f} dB"
                _say([f"hit {len(hits):<4} {place}, {level}"])
        elif topic == "alert":
            subject = f"zone {message['zone']}" if message["zone"] else message["type"]
            title = "CLEAR" if message["level"] == "clear" else f"ALERT ({message['level']})"
            _say([f"{title} {subject}: {message['reason']}"])
            if message["level"] != "clear":
                alerted.add(message["zone"])
    require(len(hits) == count, f"the node reported {len(hits)} of the {count} hits")
    return hits, alerted


def _scores(hits: list[LocatedHit], truth: Hits) -> Iterable[str]:
    def share(rows: np.ndarray) -> str:
        return f"{rows.sum()} of {len(rows)} ({rows.sum() / max(1, len(rows)):.1%})"

    right = np.array([hit["best_zone"] for hit in hits]) == truth.zone
    located = np.array([hit["zone"] is not None for hit in hits])
    yield "Accuracy against the replayed truth"
    yield f"  best zone right           {share(right)}"
    yield f"  sure enough to name one   {share(located)}"
    yield f"  right, among those        {share(right[located])}"
    if truth.xy_mm is not None and hits[0]["x_mm"] is not None:
        misses_mm = np.hypot(*(np.array([(hit["x_mm"], hit["y_mm"]) for hit in hits]) - truth.xy_mm).T)
        yield f"  median position error     {np.nanmedian(misses_mm):.1f} mm"


def _heading(text: str) -> None:
    print(f"\n{text}\n", flush=True)


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        print(f"   {line}".rstrip(), flush=True)
