"""Whether a front end suits a bundle, and the settings that make a spotWave suit it."""

import math
from dataclasses import replace

import numpy as np

from edge.conversion import MismatchError, Window, check_stream, samples_needed
from edge.model_card import ModelCard
from edge.preprocess import prepare
from edge.schema import require
from firmware_bridge.errors import UserError
from firmware_bridge.hits import Acquisition, Hits, volts_from_db
from firmware_bridge.spotwave import protocol
from firmware_bridge.spotwave.protocol import CLOCK_HZ, Filter, Setup
from firmware_bridge.stream import SAMPLE_DTYPES, Description

_THRESHOLD_TOLERANCE_DB = 0.5
_BAND_TOLERANCE = 0.05
_STATUS_INTERVAL_MS = 500


def as_model_channels(hits: Hits, description: Description, card: ModelCard) -> Hits:
    """A device with one input stands for whichever one sensor the model was trained on."""
    channels = card.preprocessing.window.channels
    if not description.single_sensor or len(channels) > 1 or channels[0] == 1:
        return hits
    return replace(hits, waveforms=np.broadcast_to(hits.waveforms, (len(hits), channels[0], hits.samples)))


def paddable_bytes(description: Description, card: ModelCard) -> float:
    """From this size on, zeros after a payload change neither the model's window nor the AE features."""
    window, acquisition = card.preprocessing.window, description.acquisition
    is_plain = description.channels == 1 and acquisition.sample_rate_hz == window.sample_rate_hz
    if not is_plain or acquisition.threshold_db is None:
        return math.inf
    sample_bytes = SAMPLE_DTYPES[description.sample_type].itemsize
    return description.delay_bytes + sample_bytes * samples_needed(window, acquisition)


def mismatch(description: Description, card: ModelCard) -> str | None:
    """Why no hit of this front end can be scored, if that is so."""
    window, acquisition = card.preprocessing.window, description.acquisition
    samples = description.shortest_samples
    blank = Hits(np.zeros((1, description.channels, max(samples, 1)), np.int16), acquisition)
    blank = as_model_channels(blank, description, card)
    try:
        check_stream(window, acquisition, blank.channels)
        if samples:
            prepare(blank, card.preprocessing)
    except MismatchError as error:
        return str(error)
    return None


def differences(actual: Acquisition, card: ModelCard) -> str | None:
    """Settings that still give scores, but not those that the model was calibrated with."""
    wanted, found = card.acquisition, []
    if (
        actual.calibrated == wanted.calibrated
        and actual.threshold_db is not None
        and wanted.threshold_db is not None
        and abs(actual.threshold_db - wanted.threshold_db) > _THRESHOLD_TOLERANCE_DB
    ):
        found.append(
            f"its threshold is {actual.threshold_db:g} dB, and the bundle's {wanted.threshold_db:g} dB"
        )
    if actual.band_hz and wanted.band_hz and not np.allclose(actual.band_hz, wanted.band_hz, _BAND_TOLERANCE):
        found.append(f"its band is {_band(actual.band_hz)}, and the bundle's {_band(wanted.band_hz)}")
    return f"the front end differs from the calibration: {'; '.join(found)}" if found else None


def spotwave_setup(card: ModelCard, threshold_db: float | None = None) -> Setup:
    try:
        if threshold_db is None:
            require(
                card.acquisition.calibrated,
                "its levels include an unknown gain; set threshold_db under [spotwave] in node.toml",
            )
            threshold_db = card.acquisition.threshold_db
        return spotwave_setup_for(card.preprocessing.window, card.acquisition, threshold_db)
    except UserError as error:
        raise UserError(f"a spotWave cannot feed this bundle: {error}") from None


def spotwave_setup_for(window: Window, calibration: Acquisition, threshold_db: float | None) -> Setup:
    count = len(window.channels)
    require(count == 1, f"the model uses {count} channels, and it has one; train with one --channel")
    # Thinning is done as at calibration or not at all: the node's own resampling does not alias.
    decimation = round(CLOCK_HZ / calibration.sample_rate_hz)
    if not math.isclose(decimation * calibration.sample_rate_hz, CLOCK_HZ):
        decimation = 1
    rate_hz = CLOCK_HZ / decimation
    check_stream(window, Acquisition(rate_hz, 1.0), max(window.channels))
    if calibration.pretrigger is not None:
        pretrigger_s = calibration.pretrigger / calibration.sample_rate_hz
    elif window.assumed_pretrigger_s is not None:
        pretrigger_s = window.assumed_pretrigger_s
    elif window.pretrigger is not None:
        pretrigger_s = window.pretrigger / window.sample_rate_hz
    else:
        raise UserError("the calibration hits state no pretrigger; add it to the hit file and train again")
    if threshold_db is None:
        raise UserError("it states no threshold; set threshold_db under [spotwave] in node.toml")
    pretrigger = math.ceil(pretrigger_s * rate_hz - 1e-6)
    most = protocol.MAX_PRETRIGGER_TICKS // decimation
    require(pretrigger <= most, f"the model needs a pretrigger of {pretrigger} samples; it has {most}")
    samples = samples_needed(window, Acquisition(rate_hz, 1.0, pretrigger))
    # A record ends this long after its last crossing, so even the briefest hit fills the model's window.
    after = max(samples - pretrigger, 1)
    ddt_us = math.ceil(after / rate_hz * 1e6)
    require(
        samples <= protocol.MAX_RECORD_SAMPLES and ddt_us <= protocol.MAX_DDT_US,
        f"the model needs records of {samples} samples at {rate_hz:,.0f} Hz, longer than it takes",
    )
    return Setup(
        thr=round(volts_from_db(threshold_db) * 1e6, 3),
        ddt=ddt_us,
        status_interval=_STATUS_INTERVAL_MS,
        tr_enabled=1,
        tr_decimation=decimation,
        tr_pre_trig=pretrigger,
        tr_post_dur=after,
        filter=_spotwave_filter(calibration.band_hz),
    )


def _spotwave_filter(band_hz: tuple[float, float] | None) -> Filter:
    if band_hz is None:
        return Filter()
    low_hz, high_hz = protocol.ANALOG_BAND_HZ
    require(
        band_hz[0] >= low_hz * (1 - _BAND_TOLERANCE) and band_hz[1] <= high_hz * (1 + _BAND_TOLERANCE),
        f"the model was calibrated at {_band(band_hz)}, and it hears {_band((low_hz, high_hz))}",
    )
    return Filter(round(band_hz[0] / 1e3, 1), round(band_hz[1] / 1e3, 1), 4)


def _band(band_hz: tuple[float, float]) -> str:
    return f"{band_hz[0] / 1e3:g}–{band_hz[1] / 1e3:g} kHz"
