"""Batched writes to the store, which carry on through a full disk and a corrupt file."""

import math
import shutil
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from edge.node import pruning, salvage, store
from edge.node.store import Alert, Batch
from firmware_bridge.errors import UserError
from firmware_bridge.stream import Record

_COMMIT_AFTER_S = 0.7
_RESERVE_BYTES = 2 << 20
_SPARED_DISK_BYTES = 16 << 20
_MAX_UNSAVED = 50_000  # hit rows, and alerts, that wait in memory for a disk that refuses them
_HELD_BYTES = 64 << 10  # of waveforms; in a burst, more go into the open transaction and leave memory
_MIN_LIMIT_BYTES = 1_000_000

StoreFailure = (sqlite3.Error, OSError)


class Ledger:
    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self.path, self.limit_bytes = folder / store.FILE_NAME, limit_bytes
        self.state: dict[str, Any] = {}
        self.due_s = math.inf  # when, on the monotonic clock, what is waiting must be committed
        self.write_error: str | None = None  # of the latest commit
        self.corruption: str | None = None
        self.unstored_hits = self.unstored_waveforms = self.dropped_alerts = 0
        self.last_hit = self.last_alert = 0
        self.settled_alerts = 0  # those up to this number may be pruned
        self._batch, self._batch_bytes = Batch(), 0
        self._held_bytes = self._staged_waveforms = 0
        self._slice_bytes = min(2 << 20, limit_bytes // 24)
        self._reserve = folder / "reserve"
        self._database = sqlite3.connect(":memory:")  # until the store is open
        try:
            try:
                self._open()
            except StoreFailure as error:
                self._recover(error)
                self._open()
        except StoreFailure as error:
            raise UserError(
                f"{self.path}: cannot open the store ({error}); is the disk full or read-only?"
            ) from None
        self._fill_reserve()
        if unreported := set(salvage.set_aside_names(self.path)) - set(self.state.get("set_aside", ())):
            # The node may have been killed between setting a store aside and saying so.
            self.corruption = self.corruption or f"the store was corrupt and is kept as {max(unreported)}"

    def take_corruption(self) -> str | None:
        """What was found and done, once. The caller raises the alert, which is committed with this mark."""
        corruption, self.corruption = self.corruption, None
        if corruption:
            self.keep("set_aside", salvage.set_aside_names(self.path))
        return corruption

    def keep(self, key: str, value: Any) -> None:
        self.state[key] = self._batch.state[key] = value
        self._schedule()

    def add_hits(self, rows: list[tuple[Any, ...]], waveforms: list[tuple[int, Record]]) -> None:
        self._batch.hits += rows
        if self.write_error:
            self.unstored_waveforms += len(waveforms)
        else:
            self._batch.waveforms += waveforms
            size = sum([len(record.payload) for _, record in waveforms])
            self._batch_bytes += 200 * len(rows) + size
            self._held_bytes += size
            if self._held_bytes > _HELD_BYTES:
                self._stage()
        self._schedule(is_urgent=self._batch_bytes >= self._slice_bytes)

    def add_alert(self, time_s: float, payload: str, hit_numbers: Sequence[int]) -> None:
        self.last_alert += 1
        self._batch.alerts.append((self.last_alert, time_s, payload))
        self._batch.evidence.update(hit_numbers)
        self._schedule(is_urgent=True)

    def add_listening(self, key: str, start_s: float, end_s: float) -> None:
        self._batch.listening[key] = (start_s, end_s)
        self._schedule()

    def alerts_after(self, number: int, limit: int) -> list[Alert]:
        """Committed alerts in order; and, only while the disk refuses them, those that are not."""
        try:
            alerts = store.read_alerts(self._database, number, limit)
        except StoreFailure as error:
            self._try_recovery(error)
            if not self.write_error:
                return []
            alerts = []  # with the disk gone, news of that must not wait behind what cannot be read
        if self.write_error:
            last = alerts[-1][0] if alerts else number
            alerts += [alert for alert in self._batch.alerts if alert[0] > last][: limit - len(alerts)]
        return alerts

    def commit(self) -> None:
        for _ in range(2):
            try:
                self._write()
            except StoreFailure as error:
                self.write_error = str(error)
                self._try_recovery(error)
            else:
                self._batch, self._batch_bytes, self.due_s = Batch(), 0, math.inf
                self._held_bytes = self._staged_waveforms = 0
                self.write_error = None
                return
        self.unstored_hits += max(0, len(self._batch.hits) - _MAX_UNSAVED)
        self.dropped_alerts += max(0, len(self._batch.alerts) - _MAX_UNSAVED)
        del self._batch.hits[:-_MAX_UNSAVED], self._batch.alerts[:-_MAX_UNSAVED]
        self._batch.evidence.clear()
        self.due_s = time.monotonic() + _COMMIT_AFTER_S

    def close(self) -> None:
        self._inode: int | None = None
        with suppress(*StoreFailure):
            self._database.close()

    def size_bytes(self) -> int:
        size = 0
        for path in (self.path, Path(f"{self.path}-wal")):
            with suppress(OSError):
                size += path.stat().st_size
        return size

    def free_bytes(self) -> int:
        with suppress(OSError):
            return shutil.disk_usage(self.path.parent).free
        return 0

    def _schedule(self, is_urgent: bool = False) -> None:
        self.due_s = (
            0.0 if is_urgent and not self.write_error else min(self.due_s, time.monotonic() + _COMMIT_AFTER_S)
        )

    def _stage(self) -> None:
        try:
            store.write(self._database, Batch(waveforms=self._batch.waveforms))
        except StoreFailure as error:
            self._try_recovery(error)
        else:
            self._staged_waveforms += len(self._batch.waveforms)
            self._batch.waveforms, self._held_bytes = [], 0

    def _open(self) -> None:
        self.close()
        self._database = store.open_for_writing(self.path, 4 * self._slice_bytes)
        self._inode = self.path.stat().st_ino
        self.state = store.read_state(self._database, {}) | self.state
        self.last_hit = max(self.last_hit, store.scalar(self._database, "SELECT max(number) FROM hits"))
        self.last_alert = max(self.last_alert, store.scalar(self._database, "SELECT max(number) FROM alerts"))

    def _write(self) -> None:
        if self._inode is None:  # an earlier attempt to start afresh failed
            self._open()
        # Writes to a deleted file succeed, and are never seen again.
        if not self.path.exists() or self.path.stat().st_ino != self._inode:
            raise store.CorruptStoreError("it was deleted or replaced while the node ran")
        # The journal and the next batch need room too; and a filling disk lowers the limit.
        room = self.path.stat().st_size + max(0, self.free_bytes() - _SPARED_DISK_BYTES)
        limit = min(self.limit_bytes, max(room, _MIN_LIMIT_BYTES))
        target = limit - min(6 * self._slice_bytes, limit // 4)
        with self._database:
            store.write(self._database, self._batch)
            pruning.prune(self._database, target, min(self.settled_alerts, self.last_alert - 1))
        if self.size_bytes() > self.limit_bytes:
            with suppress(*StoreFailure):
                pruning.shrink(self._database)
        self._fill_reserve()

    def _try_recovery(self, error: Exception) -> None:
        with suppress(*StoreFailure):
            self._recover(error)

    def _recover(self, error: Exception) -> None:
        self.unstored_waveforms += self._staged_waveforms
        self._staged_waveforms = 0
        with suppress(*StoreFailure):
            self._database.rollback()
        if store.is_corruption(error):
            self._start_afresh(error)
            return
        # Make room for what matters most.
        self._reserve.unlink(missing_ok=True)
        self.unstored_waveforms += len(self._batch.waveforms)
        self._batch.waveforms, self._batch_bytes, self._held_bytes = [], 0, 0

    def _start_afresh(self, error: Exception) -> None:
        self.close()
        self._reserve.unlink(missing_ok=True)
        aside = salvage.set_aside(self.path)
        self.corruption = self.corruption or f"the store was corrupt ({error})" + (
            f" and is kept as {aside.name}" if aside else ""
        )
        state = (salvage.state(aside) if aside else {}) | self.state
        self.state, self._batch.state = state, dict(state)
        self._open()
        with self._database:
            store.write(self._database, Batch(state=state))
            for alerts in salvage.alerts(aside) if aside else ():
                store.write(self._database, Batch(alerts=alerts))
                self.last_alert = max(self.last_alert, alerts[-1][0])

    def _fill_reserve(self) -> None:
        """Hold some disk back, to be given up for the alert that says the disk is full."""
        with suppress(OSError):
            if not self._reserve.exists() and self.free_bytes() > _SPARED_DISK_BYTES:
                self._reserve.write_bytes(bytes(_RESERVE_BYTES))
