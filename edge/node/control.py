"""What a running node does when `edge-node ack`, `update` or `record` asks."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from edge.bundle import load_bundle
from edge.node import deployment, drawing, fit
from edge.node.commands import subject
from edge.node.config import NodeConfig
from edge.node.deployment import Deployment
from edge.node.messages import say
from edge.node.parts import Parts
from edge.node.requests import Request
from edge.schema import require
from firmware_bridge.errors import UserError


class Control:
    def __init__(
        self, config: NodeConfig, deployed: Deployment, parts: Parts, settle: Callable[[], None]
    ) -> None:
        self._config, self._deployed, self._parts, self._settle = config, deployed, parts, settle
        self._keep_drawing()

    def handle(self, request: Request) -> str:
        match request["action"]:
            case "ack":
                message = self._acknowledge(request["alerts"])
            case "recommission":
                self._parts.listener.sensor.recommission()
                message = "the sensor's present noise and pulse response become the baseline"
            case "borrow":
                return self._lend(float(request["minutes"]), str(request["purpose"]))
            case "update":
                message = self._switch(request["version"])
            case "rollback":
                update = deployment.read_update(self._config.state_folder)
                if update is None or update.active != self._deployed.locator.bundle.version:
                    raise UserError("the bundle in use came by no update, so there is none to roll back")
                message = self._switch(update.previous)
            case action:
                raise UserError(f"the running node cannot {action}; restart it, as it is an older release")
        self._settle()
        say(message)
        return message

    def _keep_drawing(self) -> None:
        self._parts.ledger.keep(
            drawing.KEY, asdict(drawing.Drawing.of(self._config.name, self._deployed.locator.card))
        )

    def _lend(self, minutes: float, purpose: str) -> str:
        """Begin a maintenance period. The answer is JSON: what the recorder needs to follow the store."""
        parts, version = self._parts, self._deployed.locator.bundle.version
        description = parts.listener.description
        if description is None or not parts.listener.is_listening:
            raise UserError("the running node does not hear its front end; see edge-node status")
        parts.maintenance.begin(minutes, purpose)
        self._settle()
        kept = deployment.kept_path(self._config.state_folder, version)
        loan = {
            "last_hit": parts.ledger.last_hit,
            "description": asdict(description),
            "noise_db": max(parts.listener.sensor.noise_db or (), default=None),
            "bundle": str((kept if kept.exists() else Path(self._config.bundle)).resolve()),
            "version": version,
        }
        return json.dumps(loan)

    def _acknowledge(self, alert_ids: list[str]) -> str:
        """Alerts go by id, so that one raised since the user looked stays."""
        parts, done = self._parts, []
        standing = dict(parts.ledger.state.get("critical", {}))
        for alert in [standing.pop(alert_id) for alert_id in alert_ids if alert_id in standing]:
            if alert["type"] == "system":
                parts.conditions.report(alert["cause"], None, acknowledges=alert["id"])
            else:
                parts.zones.acknowledge(alert["zone"], alert["id"])
            done.append(f"{subject(alert)} ({alert['id']})")
        parts.ledger.keep("critical", standing)
        return f"acknowledged {', '.join(done)}" if done else "those alerts were acknowledged already"

    def _switch(self, version: str) -> str:
        parts, config, old = self._parts, self._config, self._deployed
        if version == old.locator.bundle.version:
            return f"bundle {version} is in use already"
        new = deployment.deploy(load_bundle(deployment.kept_path(config.state_folder, version)), config)
        if new.spotwave is None and parts.listener.description is not None:
            misfit = fit.mismatch(parts.listener.description, new.locator.card)
            require(misfit is None, f"the front end cannot feed the new bundle, so the old stays: {misfit}")
        deployment.record_update(config, old.locator.bundle, version)
        self._deployed, parts.pipeline.locator = new, new.locator
        parts.zones.set_rules(new.rules)
        self._keep_drawing()
        parts.conditions.report("bundle", None)
        if new.spotwave != old.spotwave:
            parts.link.change_driver(new.driver(parts.link.losses))
            parts.listener.description = None  # the device will describe itself anew
        parts.listener.check_fit()
        return f"bundle {new.locator.bundle.version} is in use, in place of {old.locator.bundle.version}"
