"""How long `--help` takes, for every program and subcommand.

python -m benchmarks.help_speed
"""

import re
import tomllib
from pathlib import Path

from benchmarks.timing import measure, print_header

PROJECT = Path(__file__).parents[1] / "pyproject.toml"


def main():
    print_header()
    for program in tomllib.loads(PROJECT.read_text())["project"]["scripts"]:
        text = measure(f"{program} --help", "", program, "--help").output
        for command in re.findall(r"^    ([a-z]+)  ", text, re.MULTILINE):
            measure(f"{program} {command} --help", "", program, command, "--help")


if __name__ == "__main__":
    main()
