"""The `edge-train` command."""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from edge.schema import require
from firmware_bridge.errors import run_command
from zone_training.options import (
    ARCHITECTURES,
    KIND_METHODS,
    TRANSFERS,
    CheckOptions,
    ClassifyOptions,
    FitOptions,
    StudyOptions,
)

_OPTIONS = {"fit": FitOptions, "study": StudyOptions, "classify": ClassifyOptions, "check": CheckOptions}


def main(argv: list[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    return run_command("edge-train", lambda: _run(arguments.pop("command"), arguments))


def _run(command: str, arguments: dict) -> None:
    options = _OPTIONS[command](**arguments)
    for package in ("torch", "scipy", "sklearn", "matplotlib", "tqdm"):
        require(find_spec(package), f'training needs {package}; in a clone, run pip install ".[train]"')
    from zone_training import commands

    getattr(commands, command)(options)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="edge-train", description="Train a model that locates hits by zone."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    fit = commands.add_parser("fit", help="train on labelled hits, on a drawing, or on both")
    _add_training(fit, needs_hits=False)
    _add_networks(fit)
    fit.add_argument(
        "--arch",
        type=str.lower,
        choices=ARCHITECTURES,
        help="the network (default: whichever suits the hits)",
    )
    fit.add_argument(
        "--transfer",
        type=str.lower,
        choices=TRANSFERS,
        default="ours",
        help="fine-tune every layer (ours, the default), or train a new head on frozen layers (published)",
    )
    fit.add_argument(
        "-o", "--output", type=Path, default=Path("model"), help="the model folder (default: model)"
    )

    check = commands.add_parser("check", help="show whether a sensor layout can tell the zones apart")
    check.add_argument("site", type=Path, metavar="site.toml")
    check.add_argument(
        "-o", "--output", type=Path, default=Path("layout.png"), help="the picture (default: layout.png)"
    )

    study = commands.add_parser("study", help="compare the networks, and the methods for kinds, on your hits")
    _add_training(study, needs_hits=True)
    _add_networks(study)
    _add_list(
        study, "--test", "tests", "labelled hits to score, never to train on", type=Path, metavar="FILE"
    )
    _add_list(study, "--arch", "archs", "a network for zones", type=str.lower, choices=ARCHITECTURES)
    _add_list(
        study, "--kind-method", "kind_methods", "a method for kinds", type=str.lower, choices=KIND_METHODS
    )
    study.add_argument("--ica", action="store_true", help="also try the SVMs and the trees after ICA")
    study.add_argument("--folds", type=int, default=10, help="the most folds (default: 10)")
    study.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help="for the report; a study resumes there",
    )

    classify = commands.add_parser("classify", help="name the kind of each hit in a file, on this computer")
    classify.add_argument("file", type=Path, metavar="FILE", help="the hits to name")
    _add_training(classify, needs_hits=True)
    classify.add_argument(
        "--method", type=str.lower, choices=KIND_METHODS, default="rbf-svm", help="(default: rbf-svm)"
    )
    classify.add_argument("--ica", action="store_true", help="unmix the features by ICA first")
    return parser


def _add_training(parser: argparse.ArgumentParser, needs_hits: bool) -> None:
    _add_list(parser, "--hits", "hits", "labelled hits", type=Path, metavar="FILE", required=needs_hits)
    _add_list(
        parser, "--channel", "channels", "a channel to use, from 1 (default: all)", type=int, metavar="N"
    )
    noise = "a kind to take as noise, beside noise, electrical and rubbing"
    _add_list(parser, "--noise-kind", "noise_kinds", noise, metavar="NAME")
    parser.add_argument("--effort", type=float, default=1.0, help="scales the training time (default: 1)")
    parser.add_argument(
        "--seed", type=int, default=0, help="the same seed gives the same result (default: 0)"
    )


def _add_networks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--site", type=Path, metavar="site.toml", help="a drawing of the plate, to simulate")
    own = "hits from your own simulations, to pre-train on"
    _add_list(parser, "--pretrain", "pretrain", own, type=Path, metavar="FILE")
    parser.add_argument("--width", type=int, metavar="N", help="filters in a published network's layers")
    parser.add_argument(
        "--unfreeze", action="store_true", help="in the published transfer, end by training every layer"
    )


def _add_list(parser: argparse.ArgumentParser, flag: str, name: str, text: str, **settings: Any) -> None:
    parser.add_argument(
        flag, dest=name, action="extend", nargs="+", default=[], help=f"{text}; may be repeated", **settings
    )


if __name__ == "__main__":
    sys.exit(main())
