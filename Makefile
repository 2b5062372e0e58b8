PYTHON ?= python3
# A release that the tests are known to pass on. Install its CPU build into .venv-test first to save space.
TORCH ?= torch==2.13.0

.PHONY: demo test test-install test-arm clean

demo: .venv-demo/ready
	.venv-demo/bin/edge-demo

test: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/pytest -q -n 2 --dist loadfile

# Installs from a wheel and from a git URL, and runs the demo outside the checkout.
test-install:
	PYTHON=$(PYTHON) bash tests/install_and_demo.sh

# Installs the node on emulated ARM boards and compares its zones with this computer's.
test-arm: .venv-test/ready
	.venv-test/bin/python -m benchmarks.arm --hits 40

.venv-demo/ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --disable-pip-version-check -e .
	touch $@

.venv-test/ready: pyproject.toml
	$(PYTHON) -m venv .venv-test
	.venv-test/bin/pip install --quiet --disable-pip-version-check "$(TORCH)" -e ".[dev,tflite,train]"
	touch $@

clean:
	rm -rf .venv-demo .venv-test build dist *.egg-info .mypy_cache .pytest_cache .ruff_cache
