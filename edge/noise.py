"""A threshold for hits whose files state none."""

import math

import numpy as np

from firmware_bridge.hits import Hits

_BLOCK_SAMPLES = 32
MARGIN_DB = 15.0  # Gaussian noise passes 5.6 times its RMS about once in 50 million samples


def noise_rms_volts(hits: Hits) -> float:
    """The background level: each record's quietest stretch, and the median of those."""
    block = min(_BLOCK_SAMPLES, hits.samples)
    records = hits.waveforms[:2000, :, : min(hits.samples, 8192) // block * block].astype(np.float32)
    spread = records.reshape(*records.shape[:2], -1, block).std(axis=-1)
    floor_counts = 0.3 if hits.waveforms.dtype.kind == "i" else 1e-6 * float(np.abs(records).max())
    return max(float(np.median(spread.min(axis=-1))), floor_counts, 1e-30) * hits.acquisition.volts_per_count


def threshold_db(hits: Hits) -> float:
    """The stated threshold, or else one that the noise stays under."""
    if hits.acquisition.threshold_db is not None:
        return hits.acquisition.threshold_db
    return round(20 * math.log10(noise_rms_volts(hits) / 1e-6) + MARGIN_DB, 1)
