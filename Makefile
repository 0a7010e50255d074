# Needs Python 3.11 or newer and a C++ compiler. Everything else, CMake and Ninja too, comes from PyPI.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test test-slow test-all pytorch lint clean
.NOTPARALLEL:

demo: $(VENV)/kernels.stamp
	@mkdir -p build
	$(BIN)/nnbounds certify examples/max_of_two.onnx examples/max_of_two_inputs.npz \
		--labels examples/max_of_two_labels.npy --atol 1e-4 -o build/max_of_two.cert.json
	@echo; echo "Z3 checks a certificate for three of those inputs, from the weights to the claims:"; echo
	$(BIN)/nnbounds certify examples/max_of_two.onnx examples/max_of_two_pairs.csv --atol 1e-4 -o build/pairs.cert.json >/dev/null
	$(BIN)/nnbounds check build/pairs.cert.json --with z3

test: SELECTED := not slow
test-slow: SELECTED := slow
test test-slow test-all: $(VENV)/kernels.stamp $(VENV)/test.group $(VENV)/pyinterval.stamp
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m pytest --quiet -rsfE --numprocesses auto --maxprocesses 8 --dist worksteal -m "$(SELECTED)"

# Some slow tests hold PyTorch to the bounds. It is a large download, so they are skipped until this has run.
pytorch: $(VENV)/pytorch.group

lint: $(VENV)/kernels.stamp $(VENV)/lint.group
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV) build dist

$(VENV)/created.stamp:
	@$(PYTHON) -c 'import sys; sys.exit("nnbounds needs Python 3.11 or newer: try make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) "pip>=25.1"
	@touch $@

# An editable install: a change to Python code needs no rebuild. The folder is listed to notice a removed file.
$(VENV)/kernels.stamp: $(VENV)/created.stamp pyproject.toml CMakeLists.txt kernels $(wildcard kernels/*)
	@echo "Building the kernels, which takes about a minute."
	$(INSTALL) --editable .
	@touch $@

$(VENV)/%.group: $(VENV)/created.stamp pyproject.toml
	$(INSTALL) --group $*
	@touch $@

# Only a cross-check needs it, so a failure is no error. Its directed rounding works only on x86.
$(VENV)/pyinterval.stamp: $(VENV)/created.stamp
ifeq ($(shell uname -m),x86_64)
	@echo 'setuptools<70' >$(VENV)/crlibm.constraint
	$(INSTALL) "pip>=25.3" && $(INSTALL) --build-constraint $(VENV)/crlibm.constraint "pyinterval>=1.2" \
		|| echo "pyinterval could not be built, so its tests will be skipped. Remove $@ to try again."
endif
	@touch $@
