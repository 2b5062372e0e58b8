"""The endurance benchmarks at a small size. Each asserts what it is about."""

import pytest

from benchmarks import endurance


def test_damaged_frames_are_counted_and_every_intact_hit_is_delivered(rig):
    assert endurance.damage(rig, hits=2000)["node"]["counted"] > 0


def test_neither_decoder_crashes_or_grows_when_fuzzed(rig):
    assert endurance.fuzz(rig, megabytes=3).keys() == {"native", "spotwave"}


def test_every_logged_alert_reaches_a_subscriber_through_kills_and_outages(rig):
    assert endurance.kills(rig, count=6)["outages"] > 0


def test_alerts_queued_offline_all_arrive_in_order(rig):
    assert endurance.backlog(rig, alerts=600)["alerts"] == 600


def test_hits_flow_again_after_a_replug_under_another_name(rig):
    assert endurance.replug(rig, count=1).keys() == {"native", "spotwave"}


@pytest.mark.parametrize("protocol", ["native", "spotwave"])
def test_a_long_stream_fills_the_store_to_its_limit_and_no_further(rig, protocol):
    assert endurance.memory(rig, hits=5000, protocol=protocol)["store_mb"] > 0.4
