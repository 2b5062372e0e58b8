#!/usr/bin/env bash
# Installs the last commit from a wheel and from a git URL, and runs the demo away from the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

"${PYTHON:-python3}" -m venv env
pip() { env/bin/pip --quiet --disable-pip-version-check "$@"; }
git clone --quiet "$checkout" clone
pip wheel --no-deps --wheel-dir wheel ./clone
rm -rf clone

for source in wheel/*.whl "git+file://$checkout"; do
    pip install "$source"
    if [ -n "$(find env -maxdepth 4 -name torch)" ]; then
        echo "a plain install brought PyTorch" >&2
        exit 1
    fi
    env/bin/edge-demo >demo.txt
    grep ALERT demo.txt
    echo "edge-demo runs when installed from $source"
    pip uninstall --yes aezone
done
