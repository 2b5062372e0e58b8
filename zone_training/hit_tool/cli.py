"""The `edge-hits` command."""

import argparse
import io
import sys
from pathlib import Path
from typing import Any

from firmware_bridge.errors import UserError, run_command

_TRAIN_PACKAGES = ("h5py", "matplotlib", "nptdms", "scipy", "sklearn", "soundfile", "vallenae")


def main(argv: list[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack the letters of a name
    return run_command("edge-hits", lambda: _run(arguments.pop("command"), arguments))


def _run(command: str, arguments: dict[str, Any]) -> None:
    try:
        if command == "import":
            from zone_training.hit_tool.summary import headline
            from zone_training.importers.capture import ImportOptions
            from zone_training.importers.importer import import_files

            files, output = arguments.pop("files"), arguments.pop("output")
            given: dict[str, Any] = {
                name: tuple(value) if isinstance(value, list) else value for name, value in arguments.items()
            }
            print(headline(output, import_files(files, output, ImportOptions(**given))))
        elif command == "show":
            from zone_training.hit_tool.show import show

            show(**arguments)
        elif command == "export":
            from zone_training.hit_tool.exporting import export

            export(**arguments)
        else:
            from zone_training.clusters.command import cluster

            cluster(**arguments)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _TRAIN_PACKAGES:
            raise
        raise UserError(f'this needs {package}; in a clone, run pip install ".[train]"') from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="edge-hits", description="Bring hits in, look at them, and send them on."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, text, add_options in (
        ("import", "turn an instrument's files into a hit file", _import_options),
        ("show", "summarize and plot a hit file, and say what is wrong with it", _show_options),
        (
            "export",
            "write a node's store or a hit file as CSV, a hit file or Vallen databases",
            _export_options,
        ),
        ("cluster", "sort unlabelled hits into clusters for you to name", _cluster_options),
    ):
        add_options(
            commands.add_parser(name, help=text, description=text, argument_default=argparse.SUPPRESS)
        )
    return parser


def _import_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="Vallen, Mistras, AEwin, oscilloscope CSV, WAV, TDMS, MAT, NumPy, COMSOL, hit files; folders",
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="hits.npz")
    add = parser.add_argument_group("what the files do not say").add_argument
    add("--sample-rate-hz", type=float, metavar="HZ")
    add("--volts-per-count", type=float, metavar="V", help="at the instrument's input; 1 for values in volts")
    add(
        "--gain-db",
        type=float,
        metavar="DB",
        help="from the sensor to that input; else amplitudes are uncalibrated",
    )
    add("--pretrigger", type=int, metavar="N", help="samples before the threshold crossing")
    add("--threshold-db", type=float, metavar="DB", help="over 1 µV, with the gain taken out")
    add("--variable", metavar="NAME", help="which MATLAB or NumPy array, TDMS group or COMSOL expression")
    add("--axes", metavar="LIST", help="an array's axes in order, as in samples,hits")
    add("--encoding", metavar="NAME", help="of text files and the label table (default: UTF-8)")
    add = parser.add_argument_group("which hits").add_argument
    many: dict[str, Any] = {"type": int, "action": "extend", "nargs": "+", "metavar": "N"}
    add("--channel", dest="channels", help="the instrument's channels to keep (default: all)", **many)
    add(
        "--samples",
        type=int,
        metavar="N",
        help="the length of a hit (default: the records'; with --cut, 2048)",
    )
    add("--event-window-s", type=float, metavar="S", help="channels within it make one hit (default: 0.0005)")
    add("--complete", action="store_true", help="leave out hits that lack a channel")
    add("--drop", help="leave out these hits, counted from 1", **many)
    add("--cut", action="store_true", help="cut hits out of continuous records")
    add(
        "--rearm-s",
        type=float,
        metavar="S",
        help="with --cut, the quiet time before a new hit (default: 0.001)",
    )
    add = parser.add_argument_group("labels").add_argument
    add(
        "--labels",
        type=Path,
        metavar="labels.csv",
        help="zone, kind, group, x_mm, y_mm; by file, hit or time_s",
    )
    add("--folder-labels", metavar="PATTERN", help="what the folders' names are, as in zone or kind/zone")
    add("--keep-unlabelled", action="store_true", help="keep the hits that --labels gives no label")


def _show_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="hits.npz")
    parser.add_argument(
        "--hit",
        dest="numbers",
        type=int,
        action="extend",
        nargs="+",
        metavar="N",
        help="plot these hits, from 1",
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="the picture (default: NAME.png, here)"
    )


def _export_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="a node's state folder, its store.sqlite, or a hit file")
    add(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="FILE",
        help="ends in .csv, .npz, .pridb or .tradb",
    )
    add("--since", metavar="TIME", help="of a store, hits from then on: 2027-03-01T14:00 (UTC), or 7d ago")
    add("--until", metavar="TIME", help="of a store, hits before then")
    add("--node-labels", action="store_true", help="in a hit file, take the node's zones and kinds as labels")
    add(
        "--bundle",
        type=Path,
        metavar="model.aez",
        help="in a hit file's CSV, add where this model puts each hit",
    )


def _cluster_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="hits.npz")
    add("--method", type=str.lower, choices=("density-peaks", "k-means"), help="(default: density-peaks)")
    add("--clusters", dest="count", type=int, metavar="N", help="how many (default: the number suggested)")
    add(
        "--no-lda", dest="uses_labels", action="store_false", help="do not let known kinds steer the clusters"
    )
    add("--seed", type=int, help="the same seed gives the same clusters (default: 0)")
    add(
        "-o", "--output", type=Path, metavar="DIR", help="for labels.csv and clusters.png (default: clusters)"
    )


if __name__ == "__main__":
    sys.exit(main())
