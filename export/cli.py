"""edge-export: quantize a model to int8, check it against float, and write the bundle for a node."""

import argparse
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from firmware_bridge.errors import UserError, run_command


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "edge-export",
        description="Quantize a model to int8, check it against float, and write the bundle for a node.",
    )
    add = parser.add_argument
    add(
        "model",
        nargs="?",
        type=Path,
        default=Path("model"),
        help="a folder from edge-train fit, or an ONNX file (default: model)",
    )
    add("--int8", action="store_true", help="quantize to int8 (required)")
    add("-o", "--output", type=Path, default=Path("model.aez"), help="the bundle (default: model.aez)")
    add(
        "--format",
        action="append",
        type=str.lower,
        choices=("onnx", "tflite"),
        default=[],
        help="give it twice for both (default: onnx, or what --board runs)",
    )
    add("--board", help="check that the bundle suits a board: pi-zero-2w, pi3, pi4, pi5, 32-bit or generic")
    add("--spec", type=Path, help="for an ONNX file: a TOML file that says how it was trained")
    add("--hits", type=Path, help="labelled hits to report accuracy on; an ONNX file needs them")
    add(
        "--min-accuracy",
        type=_percentage,
        metavar="PERCENT",
        help="for an ONNX file: trust the spec from this accuracy up",
    )
    add("--weights-only", action="store_true", help="keep the arithmetic in float: slower, but closer")
    arguments = parser.parse_args(argv)
    return run_command(parser.prog, lambda: _export(arguments))


def require_export_libraries() -> None:
    """A board has the node's libraries alone."""
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise UserError("only the node is installed here; run this on a computer, after pip install .")


def _percentage(text: str) -> float:
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        value = -1
    # 0.8 could be meant as 80%, and would then switch the check off unnoticed.
    if not (value == 0 or 1 < value <= 100):
        raise argparse.ArgumentTypeError(f"give a percentage such as 80, or 0 for no check, not {text}")
    return value / 100


def _export(arguments: argparse.Namespace) -> None:
    if not arguments.int8:
        raise UserError("add --int8, the precision that bundles are written in")
    require_export_libraries()
    from export.command import run_export

    lines = run_export(
        arguments.model,
        arguments.output,
        spec=arguments.spec,
        hits=arguments.hits,
        formats=arguments.format,
        board_name=arguments.board,
        weights_only=arguments.weights_only,
        min_accuracy=arguments.min_accuracy,
    )
    print("\n".join(lines))


if __name__ == "__main__":
    sys.exit(main())
