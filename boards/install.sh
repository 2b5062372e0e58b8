#!/usr/bin/env bash
# Installs or upgrades the node on a board. Settings, bundle and store are kept.
set -euo pipefail
umask 022

usage() {
    cat <<'TEXT'
usage: sudo boards/install.sh [--wheels DIR] [--python PROGRAM] [--root DIR]

  --wheels DIR      install without a network, from a folder made by boards/fetch-wheels.sh
  --python PROGRAM  the Python to run the node on (default: /usr/bin/python3)
  --root DIR        a trial: put everything under DIR, and leave the running system alone
TEXT
}

fail() {
    echo "install.sh: $*" >&2
    exit 1
}

here=$(cd "$(dirname "$0")" && pwd)
wheels="" python=/usr/bin/python3 root=""
while [ $# -gt 0 ]; do
    case $1 in
    --wheels | --python | --root) [ -n "${2:-}" ] || fail "$1 needs a value" ;;
    -h | --help) usage && exit ;;
    *) fail "unknown option $1; see --help" ;;
    esac
    case $1 in
    --wheels) wheels=$(realpath -m "$2") ;;
    --python) python=$2 ;;
    --root) root=$(realpath -m "$2") ;;
    esac
    shift 2
done

[ -n "$root" ] || [ "$(id -u)" = 0 ] || fail "run it with sudo"
# The pointer width decides: a 32-bit system on a 64-bit kernel also calls itself aarch64.
facts=$("$python" -c 'import struct, sys; print(8 * struct.calcsize("P"), "%d%02d" % sys.version_info[:2])') ||
    fail "cannot run $python; install python3, or name one with --python"
read -r bits version <<<"$facts"
[ "$version" -ge 311 ] || fail "the node needs Python 3.11 or later; use Raspberry Pi OS Bookworm or later"
[ "$bits" = 64 ] || [ "$version" = 311 ] ||
    fail "32-bit systems have a runtime for Python 3.11 only; use a 64-bit system, or 32-bit Bookworm"
if [ -n "$wheels" ]; then
    packages=("$wheels"/aezone-*.whl) pips=("$wheels"/pip-*.whl)
    if [ ! -f "${packages[0]}" ] || [ ! -f "${pips[0]}" ]; then
        fail "$wheels is no wheel folder; make one with boards/fetch-wheels.sh"
    fi
fi

need_module() {
    "$python" -c "import $1" 2>/dev/null && return
    [ -z "$wheels$root" ] || fail "Debian's package $2 is missing; install it with apt-get first"
    apt-get update
    apt-get install -y "$2"
}

# A new environment is built beside the old one, so that a failed upgrade leaves a working node.
home=$root/opt/aezone
mkdir -p "$home"
new=$(mktemp -d "$home/env-XXXXXX")
work=$(mktemp -d)
trap 'rm -rf "$work"; [ "$new" -ef "$home/current" ] || rm -rf "$new"' EXIT
chmod 755 "$new"

venv_options=() pip_options=(--quiet) pip=("$new/bin/python" -m pip)
if [ "$bits" = 32 ]; then
    need_module numpy python3-numpy
    venv_options+=(--system-site-packages)
    pip_options+=(--no-deps --ignore-installed)
fi
if [ -n "$wheels" ]; then
    venv_options+=(--without-pip)
    pip=("$new/bin/python" "${pips[0]}/pip")
    pip_options+=(--no-index --find-links "$wheels")
else
    need_module ensurepip python3-venv
    # Building writes into the source folder, and would do so as root.
    cp -r "$here"/../{LICENSE,README.md,pyproject.toml,boards,aezone,edge,export,firmware_bridge,zone_training} "$work"
    packages=("$work")
fi

echo "Installing the node for a $bits-bit system into $home"
export PIP_DISABLE_PIP_VERSION_CHECK=1
"$python" -m venv "${venv_options[@]}" "$new"
"${pip[@]}" install "${pip_options[@]}" -r "$here/requirements-$bits-bit.txt" ||
    fail "the node's libraries did not install${wheels:+; was $wheels fetched for this Python, and $bits bits?}"
"${pip[@]}" install "${pip_options[@]}" --no-deps "${packages[0]}"

# Some releases die of an illegal instruction on some boards, which the node could not catch.
runtimes=0
keep_if_it_loads() {
    if ORT_DISABLE_TELEMETRY=1 "$new/bin/python" -I -c "import $2"; then
        runtimes=$((runtimes + 1))
    else
        echo "install.sh: $1 does not load on this board, and is left out" >&2
        "${pip[@]}" uninstall --quiet --yes "$1"
    fi
}
if [ "$bits" = 64 ]; then
    keep_if_it_loads onnxruntime onnxruntime
    keep_if_it_loads ai-edge-litert ai_edge_litert.interpreter
else
    keep_if_it_loads tflite-runtime tflite_runtime.interpreter
fi
[ $runtimes -gt 0 ] || fail "no runtime loads on this board; nothing was changed"
"$new/bin/edge-node" --help >/dev/null

sync -f "$new"
ln -sfn "$(basename "$new")" "$home/next"
mv -T "$home/next" "$home/current"
mkdir -p "$root/usr/local/bin"
ln -sfn "$home/current/bin/edge-node" "$root/usr/local/bin/edge-node"
ln -sfn "$home/current/bin/edge-hits" "$root/usr/local/bin/edge-hits"
install -D -m 644 "$here/aezone.service" "$root/etc/systemd/system/aezone.service"
install -D -m 644 "$here/70-aezone.rules" "$root/etc/udev/rules.d/70-aezone.rules"
install -D -m 644 "$here/aezone.sysusers" "$root/etc/sysusers.d/aezone.conf"
[ -e "$root/etc/aezone/node.toml" ] || install -D -m 644 "$here/node.toml.example" "$root/etc/aezone/node.toml"
systemctl --root "${root:-/}" --quiet enable aezone.service

if [ -z "$root" ]; then
    systemd-sysusers aezone.conf
    install -d -m 750 -o aezone -g aezone /var/lib/aezone
    if [ -d /run/systemd/system ]; then
        udevadm control --reload
        udevadm trigger --action add --subsystem-match tty --subsystem-match usb
        systemctl daemon-reload
        systemctl try-restart aezone.service
    fi
fi
for old in "$home"/env-*; do
    [ "$old" = "$new" ] || rm -rf "$old"
done

cat <<TEXT
Installed. For a new node:
  1. Copy your bundle to $root/etc/aezone/model.aez, and edit $root/etc/aezone/node.toml.
  2. sudo -u aezone edge-node doctor --config $root/etc/aezone/node.toml
  3. sudo systemctl start aezone
TEXT
