"""What is wrong with a set of hits (docs/hits.md)."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from edge.features import Features
from edge.node.messages import printable
from firmware_bridge.hit_arrays import blocks, extremes
from firmware_bridge.hits import Hits
from zone_training.hit_tool import measures
from zone_training.hit_tool.label_check import likelier_labels
from zone_training.hit_tool.summary import counted, tally

FEWEST_IN_A_ZONE = 5
_CLIPPED_RUN = 3
_LATE_RATIO = 2.5  # of the RMS in the middle of the pretrigger, to the noise
_LATE_SHARE = 0.01  # of that RMS, to the peak
_WEAK_DB = 12
_LISTED = 8


@dataclass(frozen=True, eq=False)
class Finding:
    title: str
    text: str
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))


def find_faults(hits: Hits, features: Features) -> list[Finding]:
    highs, lows = extremes(hits.waveforms)
    found = []
    for title, is_faulty, what in (
        ("Clipped", _clipped(hits, highs, lows), "flat peaks; lower the gain, or break the lead more gently"),
        (
            "Late trigger",
            _late(hits, features, float(highs.max())),
            "the threshold is crossed well after the first arrival; lower it",
        ),
        ("Repeated", _repeated(hits), "the very samples of an earlier hit, which flatters an estimate"),
        ("Too quiet", _quiet(hits, features), "no sample at the threshold; check the scale and the gain"),
    ):
        if len(rows := np.flatnonzero(is_faulty)):
            found.append(
                Finding(title, f"{len(rows):,} of {len(hits):,} hits ({_numbers(rows)}): {what}", rows)
            )
    is_flat = highs == lows
    if len(rows := np.flatnonzero(is_flat.any(axis=1))):
        channels = ", ".join(
            f"channel {at + 1} in {count:,}" for at, count in enumerate(is_flat.sum(axis=0)) if count
        )
        text = f"{channels} of {len(hits):,} hits ({_numbers(rows)}): dead, or not triggered"
        found.append(Finding("Flat channel", text, rows))
    return found + list(_label_faults(hits))


def _numbers(rows: np.ndarray) -> str:
    return "no. " + ", ".join(str(row + 1) for row in rows[:_LISTED]) + (", …" if len(rows) > _LISTED else "")


def _clipped(hits: Hits, highs: np.ndarray, lows: np.ndarray) -> np.ndarray:
    """Samples at the end of int16's range, or a run of equal ones at the channel's extreme."""

    def records(is_wanted: np.ndarray) -> Iterator[tuple[np.intp, np.intp, np.ndarray]]:
        rows = np.flatnonzero(is_wanted.any(axis=1))
        each_hit = chain.from_iterable(batch.waveforms for batch in measures.batches(hits, rows))
        for row, samples in zip(rows, each_hit, strict=True):
            yield from ((row, channel, samples[channel]) for channel in np.flatnonzero(is_wanted[row]))

    is_clipped = np.zeros(len(hits), bool)
    if hits.waveforms.dtype == np.int16:
        at_end = (highs == 32767) | (lows <= -32767)
        # Records scaled to their own peaks get there too, but each with one sample.
        if any((np.abs(record, dtype=int) >= 32767).sum() > 1 for _, _, record in records(at_end)):
            is_clipped = at_end.any(axis=1)
    margin = 0.01 * (highs.max(axis=0).astype(float) - lows.min(axis=0))
    for peaks, is_far in (
        (highs, highs >= highs.max(axis=0) - margin),
        (lows, lows <= lows.min(axis=0) + margin),
    ):
        for row, channel, record in records(is_far & (highs != lows) & ~is_clipped[:, None]):
            is_clipped[row] |= _is_cut_off(record, peaks[row, channel])
    return is_clipped


def _is_cut_off(record: np.ndarray, peak: float) -> bool:
    at, reach = np.flatnonzero(record == peak), _CLIPPED_RUN - 1
    starts = at[:-reach][at[reach:] - at[:-reach] == reach]
    if not len(starts):
        return False
    # A slow, coarsely sampled crest is flat too, but it is reached by the smallest of steps.
    steps = np.abs(np.diff(record.astype(float)))
    return steps[np.maximum(starts - 2, 0)].max() > 3 * steps[steps > 0].min()


def _late(hits: Hits, features: Features, highest: float) -> np.ndarray:
    """A hit so weak that only its larger waves cross the threshold, or one that shows in its pretrigger."""
    pretrigger, stated_db = hits.acquisition.pretrigger or 0, hits.acquisition.threshold_db
    margin_db = features.amplitude_db - (np.nan if stated_db is None else stated_db)
    is_weak = (margin_db >= 0) & (margin_db < _WEAK_DB)
    if pretrigger < 16:
        return is_weak
    quarter = pretrigger // 4
    records = (measures.loudest(batch)[:, : 2 * quarter] for batch in measures.batches(hits))
    levels = np.concatenate([record.reshape(-1, 2, quarter).std(axis=2) for record in records])
    floor = 0.3 if hits.waveforms.dtype == np.int16 else 1e-6 * highest
    peak_counts = 1e-6 * 10 ** (features.amplitude_db / 20) / hits.acquisition.volts_per_count
    noise_counts = max(float(np.median(levels[:, 0])), floor)
    return is_weak | (levels[:, 1] > np.maximum(_LATE_RATIO * noise_counts, _LATE_SHARE * peak_counts))


def _repeated(hits: Hits) -> np.ndarray:
    first: dict[bytes, int] = {}
    each_hit = chain.from_iterable(blocks(hits.waveforms))
    digests = (hashlib.sha1(samples.tobytes(), usedforsecurity=False).digest() for samples in each_hit)
    return np.array([first.setdefault(digest, row) != row for row, digest in enumerate(digests)])


def _quiet(hits: Hits, features: Features) -> np.ndarray:
    stated_db = hits.acquisition.threshold_db
    return features.amplitude_db < (-np.inf if stated_db is None else stated_db - 1)


def _label_faults(hits: Hits) -> Iterator[Finding]:
    for name in ("zone", "kind"):
        labels = getattr(hits, name)
        counts = Counter([] if labels is None else labels[labels != ""].tolist())
        if thin := [label for label, count in counts.items() if count < FEWEST_IN_A_ZONE]:
            names = tally(labels[np.isin(labels, thin)])
            yield Finding(f"Thin {name}s", f"{names}: record at least {FEWEST_IN_A_ZONE} hits of each")
        spellings = Counter(label.casefold() for label in counts)
        if twins := sorted(label for label in counts if spellings[label.casefold()] > 1):
            yield Finding(
                "Spelling", f"{name}s {', '.join(map(printable, twins))} differ only in letter case"
            )
        if len(counts) < 2:
            continue
        likelier = likelier_labels(hits, labels)
        if likelier is None:
            yield Finding(
                "Not checked", f"hits of one {name} are too unlike each other to show a wrong label"
            )
        elif likelier:
            cases = [
                f"no. {row + 1} is '{printable(str(labels[row]))}' but looks like '{printable(label)}'"
                for row, label in list(likelier.items())[:_LISTED]
            ]
            text = f"{counted(len(likelier), 'hit')}: {'; '.join(cases)}" + "; …" * (len(likelier) > _LISTED)
            yield Finding(f"Wrong {name}?", text, np.array(list(likelier)))
