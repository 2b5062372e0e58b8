"""edge-node"""

import argparse
import io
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
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal's encoding may lack the letters of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    options = _parser().parse_args(argv)
    return run_command("edge-node", lambda: options.action(options))


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version  # too slow to load for every command

        print(f"aezone {version('aezone')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="edge-node", description="Locate hits, and raise alerts by zone.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print aezone's version")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Any, summary: str) -> argparse.ArgumentParser:
        name = action.__name__.removeprefix("_")
        subparser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        subparser.set_defaults(action=action)
        return subparser

    run = command(_run, "listen to a front end: locate, store and report its hits")
    _add_node_options(run)
    run.add_argument("--log", metavar="FILE", help="append the JSON Lines here; default: standard output")
    run.add_argument(
        "--page",
        nargs="?",
        const="8080",
        metavar="[HOST:]PORT",
        help="serve a read-only live page; default 8080, and to this computer alone unless a HOST is given",
    )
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

    _add_record_options(command(_record, "record calibration hits, guided lead break by lead break"))

    status = command(_status, "show a node's state at a glance")
    status.add_argument("--json", action="store_true", help="print it as one JSON object")
    _add_identity_options(status)

    report = command(_report, "write a report on a period, as one HTML file")
    add = report.add_argument
    add(
        "--since", metavar="TIME", help="2027-03-01 or 2027-03-01T14:00 (UTC), or 24h or 7d ago; default: all"
    )
    add("--until", metavar="TIME", help="likewise; default: now")
    add("-o", "--output", type=Path, default=Path("report.html"), metavar="FILE", help="default: report.html")
    _add_identity_options(report)

    watch = command(_watch, "show all the nodes on a broker, and who is down or alerting")
    watch.add_argument("--config", type=Path, metavar="node.toml", help="take the broker from its [mqtt]")
    watch.add_argument("--once", action="store_true", help="print the table once, and exit")
    _add_broker_options(watch)
    return parser


def _add_record_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--site", type=Path, metavar="site.toml", help="default: site.toml; with --check, the bundle's own")
    add(
        "-o",
        "--output",
        "--calibration",
        type=Path,
        default=Path("calibration.npz"),
        metavar="FILE",
        help="the hit file to write or resume; --check only compares with it; default: calibration.npz",
    )
    add("--check", action="store_true", help="score a few fresh breaks against the deployed bundle")
    add("--points", type=number(int, 1, 100), metavar="N", help="in each zone; default 9, or 1 with --check")
    add("--threshold-db", type=number(float, 0, 120), metavar="DB", help="for a spotWave with no node on it")
    add(
        "--double-s",
        type=number(float, 0.02, 10),
        default=0.3,
        metavar="S",
        help="two hits closer than this are a double hit; default 0.3",
    )
    add(
        "--minutes",
        type=number(float, 0.01, 240),
        default=30,
        metavar="N",
        help="on a running node, the longest that its alerts are suspended; default 30",
    )
    _add_front_end_options(parser)


def _add_identity_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", type=Path, metavar="node.toml", help="settings and rules; options override it")
    add("--name", metavar="NODE", help="the node's name in topics; default: the host's")
    add("--state", metavar="DIR", help="the store's folder; default: ~/.local/state/aezone/NODE")


def _add_node_options(parser: argparse.ArgumentParser) -> None:
    _add_front_end_options(parser)
    parser.add_argument(
        "--board", metavar="NAME", help="the profile that gives the defaults; default: detected"
    )
    _add_broker_options(parser)


def _add_front_end_options(parser: argparse.ArgumentParser) -> None:
    _add_identity_options(parser)
    add = parser.add_argument
    add("--bundle", metavar="model.aez", help="from edge-export; default: model.aez")
    add("--port", metavar="PATH", help="the front end's serial port, best as /dev/serial/by-id/...")
    add("--protocol", choices=("native", "spotwave"), help="default: native")
    add("--baud", type=number(int, 50, 1e8), help="default 921600; USB devices ignore it")
    add("--runtime", choices=_RUNTIMES, help="default: the quickest that the board and the bundle share")


def _add_broker_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--mqtt", dest="mqtt_url", metavar="URL", help="mqtt://HOST:1883, or mqtts://USER@HOST:8883 for TLS")
    add("--mqtt-ca-file", metavar="FILE", help="the authority that signed the broker's certificate")
    add("--mqtt-password-file", metavar="FILE", help="or set AEZONE_MQTT_PASSWORD")


def _config(options: argparse.Namespace) -> "NodeConfig":
    if sys.platform == "win32":
        raise UserError("a node runs on Linux; on Windows, use WSL")
    from edge.node.config import load_config

    if options.config is None and os.path.exists("node.toml"):  # noqa: PTH110 (it never raises)
        print("edge-node: node.toml here is not in use; add --config node.toml", file=sys.stderr)
    return load_config(options.config, vars(options))


def _run(options: argparse.Namespace) -> None:
    config = _config(options)
    from edge.node.lean import spare_memory

    spare_memory(config.mqtt.url)
    from edge.node.service import run_node

    run_node(config, options.max_hits)


def _locate(options: argparse.Namespace) -> None:
    from edge.locate_command import locate_file

    locate_file(options.bundle, options.file, options.runtime)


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


def _record(options: argparse.Namespace) -> int:
    config = _config(options)
    from edge.recording.command import RecordOptions, calibrate, check

    chosen = RecordOptions(**{name: getattr(options, name) for name in RecordOptions._fields})
    return (check if options.check else calibrate)(config, chosen)


def _status(options: argparse.Namespace) -> None:
    config = _config(options)
    from edge.views.status import status

    print(status(config.state_folder, options.json))


def _report(options: argparse.Namespace) -> None:
    config = _config(options)
    from edge.views.report import write_report

    print(write_report(config.state_folder, options.output, options.since, options.until))


def _watch(options: argparse.Namespace) -> None:
    config = _config(options)
    from edge.views.watch import watch

    watch(config.mqtt, options.once)


if __name__ == "__main__":
    sys.exit(main())
