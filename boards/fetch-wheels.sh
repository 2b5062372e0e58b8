#!/usr/bin/env bash
# Gathers, on any computer with a network, all that `install.sh --wheels` needs on a board without one.
set -euo pipefail

if [ $# -lt 2 ] || [ $# -gt 3 ] || { [ "$2" != 64 ] && [ "$2" != 32 ]; }; then
    echo "usage: boards/fetch-wheels.sh DIR 64|32 [the board's Python version, 3.11 unless given]" >&2
    exit 2
fi
folder=$1 bits=$2 version=${3:-3.11}
here=$(cd "$(dirname "$0")" && pwd)
pip=("${PYTHON:-python3}" -m pip --quiet --disable-pip-version-check)

options=(--dest "$folder" --only-binary :all: --python-version "$version")
machine=aarch64
if [ "$bits" = 32 ]; then
    machine=armv7l
    options+=(--no-deps)
fi
for glibc in $(seq 17 36); do # up to Debian Bookworm's
    options+=(--platform "manylinux_2_${glibc}_$machine")
done
"${pip[@]}" download "${options[@]}" --platform "manylinux2014_$machine" pip -r "$here/requirements-$bits-bit.txt"

# What an earlier build left behind would end up in the wheel.
rm -rf "$here/../build" "$folder"/aezone-*.whl
"${pip[@]}" wheel --no-deps --wheel-dir "$folder" "$here/.."
echo "Copy $folder and this checkout to the board, then run: sudo boards/install.sh --wheels $folder"
