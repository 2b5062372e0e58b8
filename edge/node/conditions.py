"""System alerts: one when a fault of the node itself begins, and one when it ends."""

from typing import Any

from edge.node.ledger import Ledger
from edge.node.messages import say
from edge.node.outbox import Outbox
from edge.node.rules import CLEAR, WARNING


class Conditions:
    def __init__(self, ledger: Ledger, outbox: Outbox) -> None:
        self._ledger, self._outbox = ledger, outbox
        self.standing: dict[str, str] = dict(ledger.state.get("conditions", {}))  # the reason, by cause

    def report(self, cause: str, reason: str | None, level: str = WARNING, **evidence: Any) -> None:
        """Say how things stand: `reason` is `None` where all is well. Only a change raises an alert."""
        if (reason is None) == (cause not in self.standing):
            return
        if reason is None:
            level, reason = CLEAR, f"no longer so: {self.standing.pop(cause)}"
        else:
            self.standing[cause] = reason
        say(reason)
        self._ledger.keep("conditions", dict(self.standing))
        fields = {"type": "system", "zone": None, "level": level, "reason": reason}
        self._outbox.alert(fields | {"cause": cause, "evidence": evidence})
