import json
import random

import pytest

from edge.node.rule_settings import DEFAULT_RULES, Rule
from edge.node.rules import HitMark, ZoneWatch
from edge.node.shedding import Shedder
from edge.node.timeline import Timeline

DAY_S = 86_400


def feed(watch, times_s, amplitude_db=70.0, energy_eu=3e4):
    hits = [
        HitMark(time_s, amplitude_db, energy_eu, number, f"h{number}")
        for number, time_s in enumerate(times_s)
    ]
    return [change for hit in hits for change in watch.add(hit)]


def spaced(count, gap_s, start_s=0.0):
    return [start_s + number * gap_s for number in range(count)]


def levels(changes):
    return [change.level for change in changes]


def test_thirty_hits_in_ten_seconds_raise_one_alert_and_one_hit_raises_none():
    assert not feed(ZoneWatch(DEFAULT_RULES), [0.0])
    (change,) = feed(ZoneWatch(DEFAULT_RULES), spaced(30, 10 / 29))
    assert (change.level, change.evidence["rule"], change.evidence["hit_ids"][-1]) == (
        "warning",
        "burst",
        "h19",
    )


@pytest.mark.parametrize(
    ("times_s", "hit", "rules"),
    [
        (spaced(100, 1.0), {}, []),
        (spaced(5, 60), {"amplitude_db": 95.0}, ["loud"]),
        (spaced(12, 60), {"energy_eu": 1e7}, ["energy"]),
        (spaced(2100, 280), {}, ["growth", "fatigue"]),
        (spaced(400, 0.1), {}, ["burst", "sustained"]),
    ],
)
def test_each_default_rule_trips_on_its_own_kind_of_activity(times_s, hit, rules):
    assert [change.evidence["rule"] for change in feed(ZoneWatch(DEFAULT_RULES), times_s, **hit)] == rules


def test_a_rate_that_hovers_at_the_limit_raises_one_alert_and_clears_at_half():
    watch, rng, times_s = ZoneWatch({"burst": Rule(10, hits=20)}), random.Random(0), [0.0]
    for _ in range(2000):
        times_s.append(times_s[-1] + rng.uniform(0.3, 0.75))
    assert levels(feed(watch, times_s)) == ["warning"]
    assert not watch.advance(times_s[-1] + 3)
    assert levels(watch.advance(times_s[-1] + 8)) == ["clear"]


def test_a_critical_level_outlasts_silence_a_restart_and_new_rules_until_acknowledged():
    watch = ZoneWatch(DEFAULT_RULES)
    feed(watch, spaced(300, 0.1))
    watch = ZoneWatch({"burst": Rule(10, hits=20)}, json.loads(json.dumps(watch.saved())))
    assert not watch.advance(365 * DAY_S) and watch.level == "critical"
    assert watch.acknowledge().level == "clear" and watch.total_hits == 300


def test_a_tripped_rule_that_is_made_critical_raises_the_level_on_the_next_hit():
    watch = ZoneWatch({"burst": Rule(10, hits=3)})
    feed(watch, spaced(5, 0.1))
    assert levels(feed(ZoneWatch({"burst": Rule(10, "critical", 3)}, watch.saved()), [1.0])) == ["critical"]


def test_after_an_acknowledgement_only_new_hits_raise_the_level_again():
    watch = ZoneWatch(DEFAULT_RULES)
    feed(watch, spaced(300, 0.1))
    watch.acknowledge()
    assert not feed(watch, spaced(5, 0.1, 30))
    assert levels(feed(watch, spaced(300, 0.1, 31))) == ["warning", "critical"]


@pytest.mark.parametrize("seed", range(30))
def test_a_rule_trips_as_a_plain_count_says_across_restarts(seed):
    rng = random.Random(seed)
    rule = Rule(rng.uniform(1, 100), hits=rng.randint(1, 150))
    watch, times_s = ZoneWatch({"rule": rule}), [0.0]
    for _ in range(600):
        times_s.append(times_s[-1] + rng.expovariate(rule.hits / rule.window_s * rng.choice((0.5, 1, 3))))
        if rng.random() < 0.05:
            watch = ZoneWatch({"rule": rule}, json.loads(json.dumps(watch.saved())))
        changes = feed(watch, times_s[-1:])
        within, nearly = (sum(t >= times_s[-1] - rule.window_s * k for t in times_s[1:]) for k in (1, 1.02))
        assert watch.level == "warning" or within < rule.hits
        assert watch.level == "clear" or nearly >= rule.hits / 2
        assert "warning" not in levels(changes) or nearly >= rule.hits


def test_a_drained_backlog_keeps_the_spacing_of_the_front_ends_ticks():
    timeline = Timeline({}, "boot", now_s=100)
    timeline.place(0, 100)
    assert [timeline.place(second, 160) for second in (1, 2, 3)] == [1, 2, 3]
    assert timeline.lag_s == pytest.approx(57, abs=1.5)


def test_a_front_end_whose_clock_runs_slow_does_not_backdate_its_hits():
    timeline = Timeline({}, "boot", now_s=0)
    for second in range(10_000):
        timeline.place(0.99 * second, second)
    assert timeline.lag_s == pytest.approx(0)


def test_the_clock_goes_on_through_a_restart_of_the_front_end_or_a_wrap_of_its_ticks():
    timeline = Timeline({}, "boot", now_s=100)
    assert [timeline.place(*times) for times in ((2000, 100), (2147, 247), (0.5, 248), (1.5, 249))] == [
        0,
        147,
        148,
        149,
    ]


def test_time_away_counts_within_one_boot_and_is_never_guessed_across_a_reboot():
    timeline = Timeline({}, "first", now_s=100)
    timeline.place(0, 100)
    assert Timeline(timeline.saved(), "first", now_s=700).place(0, 700) == 600
    assert Timeline(timeline.saved(), "second", now_s=700).place(0, 700) == 0


def test_messages_are_shed_before_waveforms_and_only_while_the_front_end_falls_behind():
    shedder, shed = Shedder(), []
    for second, lag_s in enumerate([0] * 5 + [2] * 4 + [0] * 4):
        shedder.update(second, saturated_s=second, lag_s=lag_s, losses=0)
        shed.append(shedder.sheds_messages + shedder.sheds_waveforms)
    assert shed == [0] * 6 + [1, 1, 2, 2, 2, 2, 0]
