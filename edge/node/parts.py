"""The parts of a running node, for those that watch over or act on all of them."""

from dataclasses import dataclass

from edge.node.conditions import Conditions
from edge.node.ledger import Ledger
from edge.node.listener import Listener
from edge.node.maintenance import Maintenance
from edge.node.outbox import Outbox
from edge.node.pipeline import Pipeline
from edge.node.zones import Zones
from firmware_bridge.link import Link


@dataclass(frozen=True)
class Parts:
    link: Link  # reads the front end
    listener: Listener  # sorts its events
    pipeline: Pipeline  # locates the hits
    zones: Zones  # applies the rules
    conditions: Conditions  # raises system alerts
    ledger: Ledger  # writes the store
    outbox: Outbox  # writes the log, and publishes
    maintenance: Maintenance  # suspends the rules for a while
