"""From records to located hits, and on to the store, the rules and the messages. It works on batches."""

import math
import time
from operator import itemgetter

import numpy as np
import orjson

from edge.conversion import MismatchError
from edge.locator import LocatedHit, Locator
from edge.node.fit import as_model_channels, paddable_bytes
from edge.node.ledger import Ledger
from edge.node.messages import iso_time
from edge.node.outbox import Outbox
from edge.node.rule_settings import NOISE
from edge.node.rules import HitMark
from edge.node.shedding import Shedder
from edge.node.store import HIT_FIELDS, MAINTENANCE_KIND
from edge.node.zones import Zones
from firmware_bridge.hits import Hits
from firmware_bridge.stream import BareHit, Record, hits_from

_MOST_PADDING = 8
_hit_values = itemgetter(*HIT_FIELDS)


class Pipeline:
    def __init__(self, locator: Locator, ledger: Ledger, outbox: Outbox, zones: Zones) -> None:
        self.locator, self.shedder = locator, Shedder()
        self.hits = self.unlocated_hits = self.noise_hits = self.maintenance_hits = 0
        self.maintenance_from_s = math.inf  # hits from this Unix time on count towards no rule
        self.unscored_hits = self.clipped_hits = self.shed_waveforms = 0
        self.mismatch, self.mismatch_s = "", -math.inf  # the latest, and when it was
        self._ledger, self._outbox, self._zones = ledger, outbox, zones
        self._records: list[Record] = []
        self._times: list[tuple[float, float]] = []

    def add(self, hit: Record | BareHit, clock_s: float, time_s: float) -> None:
        """Records wait for `flush`, or for one of another shape."""
        if isinstance(hit, BareHit):
            self.flush()
            self._file([dict.fromkeys(HIT_FIELDS) | hit.features], [None], [(clock_s, time_s)])
            return
        if self._records:
            first = self._records[0]
            is_alike = len(hit.payload) == len(first.payload) or self._can_pad(hit, first)
            if hit.description is not first.description or not is_alike:
                self.flush()
        self._records.append(hit)
        self._times.append((clock_s, time_s))

    def flush(self) -> None:
        if not self._records:
            return
        records, times, self._records, self._times = self._records, self._times, [], []
        description = records[0].description
        size = max([len(record.payload) for record in records])
        hits = hits_from(description, [record.payload.ljust(size, b"\0") for record in records])
        if limit := description.clipping_counts:
            samples = hits.waveforms.reshape(len(hits), -1)
            self.clipped_hits += int(np.count_nonzero((samples.max(1) >= limit) | (samples.min(1) <= -limit)))
        self._file(
            self._locate(as_model_channels(hits, description, self.locator.card)), list(records), times
        )

    def _can_pad(self, record: Record, first: Record) -> bool:
        """Records that end with their hits differ in length, and scoring them singly is slow."""
        shorter, longer = sorted((len(record.payload), len(first.payload)))
        return longer <= _MOST_PADDING * shorter and shorter >= paddable_bytes(
            first.description, self.locator.card
        )

    def _locate(self, hits: Hits) -> list[LocatedHit]:
        try:
            return self.locator.locate(hits)
        except MismatchError as error:
            if len(hits) > 1:  # one record that was cut short must not cost the others their zones
                return [hit for row in range(len(hits)) for hit in self._locate(hits[row : row + 1])]
            self.mismatch, self.mismatch_s = str(error), time.monotonic()
            self.unscored_hits += 1
            return self.locator.features(hits)

    def _file(
        self, located: list[LocatedHit], records: list[Record | None], times: list[tuple[float, float]]
    ) -> None:
        run_id, model = self._outbox.run_id, self.locator.bundle.version
        noise_kinds = [kind.name for kind in self.locator.card.readout.kinds if kind.is_noise]
        keeps_waveforms = not self.shedder.sheds_waveforms
        rows, waveforms, payloads = [], [], []
        for hit, record, (clock_s, time_s) in zip(located, records, times, strict=True):
            self.hits += 1
            number = self._ledger.last_hit = self._ledger.last_hit + 1
            hit_id = hit["id"] = f"{run_id}-{self.hits}"
            hit["time"] = iso_time(time_s)
            if time_s >= self.maintenance_from_s:
                hit |= {"zone": None, "kind": MAINTENANCE_KIND, "kind_simulated": None}
                self.maintenance_hits += 1
                is_evidence = False
            else:
                watch = NOISE if hit["kind"] in noise_kinds else hit["zone"]
                self.unlocated_hits += watch is None
                self.noise_hits += watch == NOISE
                mark = HitMark(clock_s, hit["amplitude_db"], hit["energy_eu"], number, hit_id, hit["kind"])
                is_evidence = self._zones.add(watch, mark, time_s)
            rows.append((number, hit_id, time_s, model, *_hit_values(hit)))
            payloads.append(orjson.dumps(hit))
            if record is not None and (keeps_waveforms or is_evidence):
                waveforms.append((number, record))
            elif record is not None:
                self.shed_waveforms += 1
        self._ledger.add_hits(rows, waveforms)
        self._outbox.hits(payloads, self.shedder.sheds_messages)
