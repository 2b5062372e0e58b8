"""The `edge-train` command."""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path

from edge.schema import require
from firmware_bridge.errors import run_command
from zone_training.options import ARCHITECTURES, FitOptions


def main(argv: list[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    return run_command("edge-train", lambda: _run(arguments.pop("command"), arguments))


def _run(command: str, arguments: dict) -> None:
    options = FitOptions(**arguments) if command == "fit" else None
    for package in ("torch", "scipy", "matplotlib", "tqdm"):
        require(find_spec(package), f'training needs {package}; in a clone, run pip install ".[train]"')
    from zone_training import commands

    if options:
        commands.fit(options)
    else:
        commands.check(arguments["site"], arguments["output"])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="edge-train", description="Train a model that locates hits by zone."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    fit = commands.add_parser("fit", help="train on labelled hits, on a drawing, or on both")
    fit.add_argument("--site", type=Path, metavar="site.toml", help="a drawing of the plate, to simulate")
    for flag, name, kind, value, text in (
        ("--hits", "hits", Path, "FILE", "labelled hits"),
        ("--pretrain", "pretrain", Path, "FILE", "hits from your own simulations, to pre-train on"),
        ("--channel", "channels", int, "N", "a channel to use, from 1 (default: all)"),
        (
            "--noise-kind",
            "noise_kinds",
            str,
            "NAME",
            "a kind to take as noise, beside noise, electrical and rubbing",
        ),
    ):
        fit.add_argument(
            flag,
            dest=name,
            type=kind,
            metavar=value,
            action="extend",
            nargs="+",
            default=[],
            help=f"{text}; may be repeated",
        )
    fit.add_argument(
        "--arch",
        type=str.lower,
        choices=ARCHITECTURES,
        help="the network (default: whichever suits the hits)",
    )
    fit.add_argument("--effort", type=float, default=1.0, help="scales the training time (default: 1)")
    fit.add_argument("--seed", type=int, default=0, help="the same seed gives the same model (default: 0)")
    fit.add_argument(
        "-o", "--output", type=Path, default=Path("model"), help="the model folder (default: model)"
    )

    check = commands.add_parser("check", help="show whether a sensor layout can tell the zones apart")
    check.add_argument("site", type=Path, metavar="site.toml")
    check.add_argument(
        "-o", "--output", type=Path, default=Path("layout.png"), help="the picture (default: layout.png)"
    )
    return parser


if __name__ == "__main__":
    sys.exit(main())
