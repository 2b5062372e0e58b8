"""edge-node"""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from firmware_bridge.errors import UserError, run_command
from firmware_bridge.options import number

if TYPE_CHECKING:
    from edge.node.config import NodeConfig

_RUNTIMES = ("onnx", "tflite")


def main(argv: list[str] | None = None) -> int:
    # The node's arrays are small: more threads would only spin, and take memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    options = _parser().parse_args(argv)
    return run_command("edge-node", lambda: options.action(options))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="edge-node", description="Locate hits, and raise alerts by zone.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Any, summary: str) -> argparse.ArgumentParser:
        name = action.__name__.removeprefix("_")
        subparser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        subparser.set_defaults(action=action)
        return subparser

    run = command(_run, "listen to a front end: locate, store and report its hits")
    _add_node_options(run)
    run.add_argument("--log", metavar="FILE", help="append the JSON Lines here; default: standard output")
    run.add_argument("--max-hits", type=number(int, 1), metavar="N", help="stop after this many hits")
    run.add_argument(
        "--unattended",
        action="store_true",
        default=None,
        help="if the front end is missing or mismatched at the start, raise an alert and stay up",
    )

    locate = command(_locate, "locate the hits of a file, and print a JSON object for each")
    locate.add_argument("bundle", type=Path, metavar="BUNDLE")
    locate.add_argument("file", type=Path, metavar="FILE")
    locate.add_argument("--runtime", choices=_RUNTIMES, help="default: the quickest that is at hand")

    _add_node_options(command(_doctor, "check runtime, bundle, port, broker, clock, disk and store"))

    update = command(_update, "swap the bundle of a running node")
    choice = update.add_mutually_exclusive_group(required=True)
    choice.add_argument("new", nargs="?", type=Path, metavar="BUNDLE")
    choice.add_argument("--rollback", action="store_true", help="go back to the bundle before")
    _add_identity_options(update)

    ack = command(_ack, "acknowledge critical alerts, which stay until then")
    ack.add_argument(
        "names",
        nargs="*",
        metavar="ZONE",
        help="a zone, 'unlocated', 'store' or an alert's id; not needed for one",
    )
    choice = ack.add_mutually_exclusive_group()
    choice.add_argument("--all", action="store_true", help="every critical alert")
    choice.add_argument("--list", action="store_true", help="only show them")
    choice.add_argument(
        "--recommission",
        action="store_true",
        help="take the sensor's present noise and pulse response as normal",
    )
    _add_identity_options(ack)
    return parser


def _add_identity_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", type=Path, metavar="node.toml", help="settings and rules; options override it")
    add("--name", metavar="NODE", help="the node's name in topics; default: the host's")
    add("--state", metavar="DIR", help="the store's folder; default: ~/.local/state/aezone/NODE")


def _add_node_options(parser: argparse.ArgumentParser) -> None:
    _add_identity_options(parser)
    add = parser.add_argument
    add("--bundle", metavar="model.aez", help="from edge-export; default: model.aez")
    add("--port", metavar="PATH", help="the front end's serial port, best as /dev/serial/by-id/...")
    add("--protocol", choices=("native", "spotwave"), help="default: native")
    add("--baud", type=number(int, 50, 1e8), help="default 921600; USB devices ignore it")
    add("--runtime", choices=_RUNTIMES, help="default: the quickest that the board and the bundle share")
    add("--board", metavar="NAME", help="the profile that gives the defaults; default: detected")
    add("--mqtt", dest="mqtt_url", metavar="URL", help="mqtt://HOST:1883, or mqtts://USER@HOST:8883 for TLS")
    add("--mqtt-ca-file", metavar="FILE", help="the authority that signed the broker's certificate")
    add("--mqtt-password-file", metavar="FILE", help="or set AEZONE_MQTT_PASSWORD")


def _config(options: argparse.Namespace) -> "NodeConfig":
    if sys.platform == "win32":
        raise UserError("a node runs on Linux; on Windows, use WSL")
    from edge.node.config import load_config

    return load_config(options.config, vars(options))


def _run(options: argparse.Namespace) -> None:
    config = _config(options)
    from edge.node.service import run_node

    run_node(config, options.max_hits)


def _locate(options: argparse.Namespace) -> None:
    import json

    from edge.bundle import load_bundle
    from edge.conversion import MismatchError
    from edge.locator import Locator
    from edge.node.fit import differences
    from edge.node.messages import say
    from firmware_bridge.hit_file import load_hits

    locator = Locator(load_bundle(options.bundle), options.runtime)
    hits = load_hits(options.file)
    try:
        located = locator.locate(hits)
    except MismatchError as error:
        raise UserError(f"{options.file} does not fit {options.bundle}: {error}") from None
    if difference := differences(hits.acquisition, locator.card):
        say(f"{options.file}: {difference}")
    sys.stdout.writelines(f"{json.dumps(hit)}\n" for hit in located)


def _doctor(options: argparse.Namespace) -> int:
    config = _config(options)
    from edge.node.doctor import examine

    return examine(config)


def _update(options: argparse.Namespace) -> None:
    config = _config(options)
    from edge.node import commands

    print(commands.update(config, options.new))


def _ack(options: argparse.Namespace) -> None:
    config = _config(options)
    from edge.node import commands

    if options.names and (options.list or options.recommission):
        raise UserError("--list and --recommission take no zone")
    if options.list:
        print(commands.list_critical(config))
    elif options.recommission:
        print(commands.recommission(config))
    else:
        print(commands.acknowledge(config, options.names, options.all))


if __name__ == "__main__":
    sys.exit(main())
