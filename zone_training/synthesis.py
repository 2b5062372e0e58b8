"""Hits as a front end would record them, drawn at random from a library of simulated responses."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from edge.conversion import Window, delayed
from edge.site import Site
from firmware_bridge.hits import volts_from_db
from zone_training import augment
from zone_training.augment import Rng, log_uniform
from zone_training.recordings import Recordings
from zone_training.traces import Hearing, Tracer
from zone_training.waves.library import Library
from zone_training.waves.sources import CRACK, KINDS

_KIND_SHARES = (0.36, 0.29, 0.35)
_NOISE_SAMPLES = 1 << 18


@dataclass(frozen=True, eq=False)
class Drawn:
    volts: np.ndarray  # hits × sensors × window samples
    xy_mm: np.ndarray
    kind: np.ndarray

    def on(self, site: Site) -> Recordings:
        group, is_noise = np.full(len(self.kind), ""), np.zeros(len(self.kind), bool)
        zone_index = site.zone_index(self.xy_mm)
        return Recordings(self.volts, zone_index, self.xy_mm, group, np.array(KINDS)[self.kind], is_noise)


class Synthesizer:
    def __init__(
        self, library: Library, sources: int, window: Window, threshold_db: float, hearing: Hearing | None
    ) -> None:
        """The library's first `sources` probes serve as sources."""
        self._library, self._window, self._hearing = library, window, hearing
        self._threshold_volts = volts_from_db(threshold_db)
        self._xy_mm = library.job.probes.xy_mm
        self._tracer = Tracer(library, sources, window, hearing)
        self._noise = self._band_noise()

    def draw(self, count: int, rng: Rng) -> Drawn:
        """Hits of every kind and size. They share one wave speed, so mix several draws into a batch."""
        over_db = np.where(rng.random(count) < 0.3, rng.uniform(1, 22, count), rng.uniform(20, 52, count))
        traces, xy_mm, kind = self._traces(over_db, rng)
        return Drawn(self._record(traces, rng), xy_mm, kind)

    def at(self, rows: np.ndarray, kind: np.ndarray, over_db: np.ndarray, rng: Rng) -> Drawn:
        """Hits from chosen probes, which peak this far over the threshold."""
        return Drawn(
            self._record(self._tracer.shapes(rows, kind, rng) * self._peak_volts(over_db), rng),
            self._xy_mm[rows],
            kind,
        )

    def overlapping(self, count: int, rng: Rng) -> Drawn:
        """Hits with a second, no louder, later in their record. The first is the one to locate."""
        over_db = rng.uniform(15, 50, count)
        traces, xy_mm, kind = self._traces(
            np.concatenate([over_db, over_db - rng.uniform(0, 15, count)]), rng
        )
        later = np.repeat(rng.uniform(0.25, 0.9, (count, 1)) * self._window.samples, traces.shape[1], axis=1)
        return Drawn(
            self._record(traces[:count] + delayed(traces[count:], later), rng), xy_mm[:count], kind[:count]
        )

    def retriggers(self, count: int, rng: Rng) -> Drawn:
        """Records that start in the ring-down of a loud hit, which was counted already."""
        # The simulation is shorter than two records, so join the late halves of two hits.
        traces, xy_mm, kind = self._traces(np.tile(rng.uniform(25, 50, count), 2), rng)
        job = self._library.job
        end = int(job.duration_us * 1e-6 * self._window.sample_rate_hz * 0.95)
        half = min(-(-self._window.samples // 2), end // 2)
        first, second = traces[:count, :, end - half : end], traces[count:, :, end - half : end]
        join = max(1, half // 8)
        second = second * (
            first[..., -join:].std(-1, keepdims=True) / (second[..., :join].std(-1, keepdims=True) + 1e-30)
        )
        tail = np.concatenate([first, second], axis=-1)
        tail = np.pad(tail, ((0, 0), (0, 0), (0, max(0, self._window.samples - tail.shape[-1]))))
        tail *= self._threshold_volts * log_uniform(rng, 1.5, 30, count, 1, 1) / augment.peaks(tail)
        return Drawn(self._record(tail, rng, np.zeros(count, int)), xy_mm[:count], kind[:count])

    def _traces(self, over_db: np.ndarray, rng: Rng) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Noise-free volts that peak this far over the threshold, with their positions and kinds."""
        count = len(over_db)
        kind = rng.choice(3, count, p=_KIND_SHARES)
        cracks = rng.choice(self._tracer.crack_rows, count)
        rows = np.where(kind == CRACK, cracks, rng.choice(self._tracer.surface_rows, count))
        return self._tracer.shapes(rows, kind, rng) * self._peak_volts(over_db), self._xy_mm[rows], kind

    def _peak_volts(self, over_db: np.ndarray) -> np.ndarray:
        return (self._threshold_volts * 10 ** (over_db / 20)).astype(np.float32)[:, None, None]

    def _record(self, traces: np.ndarray, rng: Rng, start: np.ndarray | None = None) -> np.ndarray:
        """Add noise, and cut each window where the threshold triggers it, unless `start` says where."""
        count, sensors, length = traces.shape
        samples, pretrigger = self._window.samples, self._window.pretrigger or 0
        level = self._hearing.noise_volts if self._hearing else self._threshold_volts / 14
        noise_volts = np.minimum(level * log_uniform(rng, 0.5, 2, count, 1, 1), self._threshold_volts / 5)
        stretches = np.lib.stride_tricks.sliding_window_view(self._noise, length)
        volts = traces + noise_volts * stretches[rng.integers(len(stretches), size=(count, sensors))]
        if start is None:
            size = np.abs(volts).max(axis=1)
            # The front end's threshold may have been reset, and a noisy peak may barely reach it.
            threshold = np.maximum(
                self._threshold_volts * log_uniform(rng, 0.7, 1.4, count, 1), 5 * noise_volts[:, 0]
            )
            start = (size >= np.minimum(threshold, size.max(axis=1, keepdims=True))).argmax(
                axis=1
            ) - pretrigger
        windows = np.lib.stride_tricks.sliding_window_view(volts, samples, axis=-1)
        return augment.clip(windows[np.arange(count), :, np.clip(start, 0, length - samples)], rng, 0.05)

    def _band_noise(self) -> np.ndarray:
        length = max(_NOISE_SAMPLES, 4 * max(pair[1] for pair in self._tracer.lengths))
        frequency_mhz = np.maximum(fft.rfftfreq(length, 1e6 / self._window.sample_rate_hz), 1e-6)
        white = np.random.default_rng(0).standard_normal(length)
        noise = fft.irfft(fft.rfft(white) * self._tracer.band_pass(frequency_mhz, 2), length)
        return (noise / noise.std()).astype(np.float32)
