import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from edge.node import store
from edge.node.ledger import Ledger
from firmware_bridge.errors import UserError
from firmware_bridge.stream import Description, Record
from tests.models import ACQUISITION, make_hits
from tests.rig import select, wait_for

DESCRIPTION = Description(ACQUISITION)


def add_hits(ledger, count, size=2048, commits=True):
    numbers = range(ledger.last_hit + 1, ledger.last_hit + count + 1)
    ledger.last_hit += count
    fields = ("A", "A", 0.9, 1.5, 2.5, None, None, 70.1, 1e-5, 1e-4, 9, 1.5)
    rows = [(number, f"0123456789ab-{number}", 1.8e9, "0123456789ab", *fields) for number in numbers]
    ledger.add_hits(rows, [(number, Record(DESCRIPTION, 0.0, bytes(size))) for number in numbers])
    if commits:
        ledger.commit()


def column(ledger, query):
    with closing(store.connect(ledger.path)) as database:
        return [row[0] for row in database.execute(query)]


@pytest.mark.parametrize(("size", "batch", "commits"), [(2048, 100, 130), (100_000, 1, 100)])
def test_the_store_keeps_its_limit_and_the_waveforms_behind_alerts_longest(tmp_path, size, batch, commits):
    with closing(Ledger(tmp_path, 2_000_000)) as ledger:
        add_hits(ledger, 3, size)
        ledger.add_alert(0.0, '{"id": "a"}', [1, 2])
        ledger.keep("zone/A", {"total_hits": 3})
        for _ in range(commits):
            add_hits(ledger, batch, size)
            assert ledger.size_bytes() <= 2_000_000
        assert (
            column(ledger, "SELECT hit FROM evidence")
            == [1, 2]
            == column(ledger, "SELECT number FROM hits")[:2]
        )
        waveforms = column(ledger, "SELECT hit FROM waveforms")
        assert waveforms[0] > 3 and waveforms[-1] == ledger.last_hit
        assert len(column(ledger, "SELECT number FROM hits")) > 5 * len(waveforms)
    with closing(Ledger(tmp_path, 2_000_000)) as ledger:
        assert ledger.state["zone/A"] == {"total_hits": 3} and len(ledger.alerts_after(0, 9)) == 1


def test_undelivered_alerts_are_never_pruned_and_delivered_ones_are(tmp_path):
    with closing(Ledger(tmp_path, 1_000_000)) as ledger:
        for _ in range(4000):
            ledger.add_alert(0.0, json.dumps({"reason": "x" * 400}), [])
        ledger.commit()
        assert len(ledger.alerts_after(0, 5000)) == 4000
        ledger.settled_alerts = 3900
        add_hits(ledger, 1)
        assert 100 <= len(ledger.alerts_after(0, 5000)) < 4000 and column(ledger, "SELECT hit FROM waveforms")


def test_a_lowered_limit_gives_the_disk_back(tmp_path):
    with closing(Ledger(tmp_path, 20_000_000)) as ledger:
        add_hits(ledger, 3000)
    with closing(Ledger(tmp_path, 2_000_000)) as ledger:
        add_hits(ledger, 1)
    assert ledger.size_bytes() <= 2_000_000


def test_an_alert_is_not_given_out_before_it_is_on_disk(tmp_path):
    with closing(Ledger(tmp_path, 10**7)) as ledger:
        ledger.add_alert(1.0, "{}", [])
        assert not ledger.alerts_after(0, 9)
        ledger.commit()
        assert ledger.alerts_after(0, 9) == [(1, 1.0, "{}")]


def test_a_bursts_waveforms_show_only_with_their_hits_and_can_still_become_evidence(tmp_path):
    with closing(Ledger(tmp_path, 10**8)) as ledger:
        for count in (150, 150, 7):
            add_hits(ledger, count, commits=False)
        assert not column(ledger, "SELECT hit FROM waveforms")
        ledger.add_alert(0.0, "{}", [1, 307])
        ledger.commit()
        assert column(ledger, "SELECT hit FROM evidence") == [1, 307]
        assert column(ledger, "SELECT hit FROM waveforms") == list(range(2, 307))
        assert column(ledger, "SELECT number FROM hits") == list(range(1, 308))


def test_a_store_that_fails_in_a_burst_keeps_every_row_and_counts_the_waveforms_it_loses(tmp_path):
    with closing(Ledger(tmp_path, 10**8)) as ledger:
        ledger._database.execute("PRAGMA max_page_count = 100")  # as a full disk does
        for _ in range(5):
            add_hits(ledger, 150, commits=False)
        ledger.commit()
        assert column(ledger, "SELECT number FROM hits") == list(range(1, 751))
        assert 0 < ledger.unstored_waveforms == 750 - len(column(ledger, "SELECT hit FROM waveforms"))


def overwrite(path, at, content):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(content)


@pytest.mark.parametrize(
    ("spoil", "is_salvaged"),
    [
        (lambda path: overwrite(path, 0, bytes(4096)), False),
        (lambda path: path.write_bytes(b""), False),
        (lambda path: path.write_bytes(path.read_bytes()[:-50_000]), True),
        (lambda path: overwrite(path, 8192 * 30, b"\xaa" * 30_000), True),
        (
            lambda path: path.write_bytes(path.read_bytes().replace(b'"total_hits":7', b'"total_hits":9')),
            True,
        ),
    ],
)
def test_a_corrupt_store_is_set_aside_and_its_sound_alerts_and_levels_are_kept(tmp_path, spoil, is_salvaged):
    with closing(Ledger(tmp_path, 10**7)) as ledger:
        ledger.add_alert(1.0, '{"id": "a"}', [])
        ledger.keep("zone/A", {"level": "critical"})
        ledger.keep("zone/B", {"total_hits": 7})
        add_hits(ledger, 200)
    spoil(ledger.path)
    with closing(Ledger(tmp_path, 10**7)) as ledger:
        assert "corrupt" in ledger.corruption and len(list(tmp_path.glob("corrupt-*.sqlite"))) == 1
        assert ("zone/A" in ledger.state) == bool(ledger.alerts_after(0, 9)) == is_salvaged
        assert ledger.state.get("zone/B") != {"total_hits": 9}
        add_hits(ledger, 1)
        assert ledger.write_error is None


def test_corruption_is_news_until_a_commit_has_recorded_that_it_was_told(tmp_path):
    (tmp_path / store.FILE_NAME).write_bytes(b"")
    for is_news, is_killed_first in ((True, True), (True, False), (False, False)):
        with closing(Ledger(tmp_path, 10**7)) as ledger:
            assert bool(ledger.take_corruption()) == is_news
            if not is_killed_first:
                ledger.commit()


def test_a_store_deleted_under_the_node_is_noticed_and_the_state_is_written_again(tmp_path):
    with closing(Ledger(tmp_path, 10**7)) as ledger:
        ledger.keep("zone/A", {"level": "critical"})
        ledger.commit()
        ledger.path.unlink()
        add_hits(ledger, 2)
        assert "deleted" in ledger.corruption
        assert column(ledger, "SELECT key FROM state") == ["zone/A"] and column(
            ledger, "SELECT number FROM hits"
        ) == [1, 2]


def test_a_newer_store_is_refused_and_left_as_it_is(tmp_path):
    Ledger(tmp_path, 10**7).close()
    with closing(sqlite3.connect(tmp_path / store.FILE_NAME)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(UserError, match="newer"):
        Ledger(tmp_path, 10**7)
    assert not list(tmp_path.glob("corrupt-*"))


def test_a_store_of_version_1_opens_whole(rig):
    rig.state.mkdir()
    shutil.unpack_archive(Path(__file__).parent / "fixtures" / "store-v1.zip", rig.state)
    broker = rig.broker().start()
    subscriber = broker.subscribe()
    node = rig.replay(make_hits(1, only="A"), "--mqtt", broker.url)
    zone = select(node.logged("zone"), zone="A")[-1]
    assert (zone["level"], zone["total_hits"]) == ("critical", 6) and not select(
        node.logged("alert"), type="system"
    )
    assert (rig.rows("hits"), rig.rows("evidence"), rig.rows("waveforms")) == (6, 3, 3)
    wait_for(lambda: select(subscriber.received("alert"), level="critical", zone="A"))
