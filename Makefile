PYTHON ?= python3
PYTEST_ARGS ?= -n 2
CONDA_TOOL ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)))

BIN := .venv/bin
POCL_VENDORS := .pocl/etc/OpenCL/vendors

.PHONY: demo test lint clean

demo: .venv/has-picture
	$(BIN)/shortlist detect

# The OpenCL kernels are tested on PoCL 7 where it can be had, because PoCL 3 miscompiles some of them.
# Otherwise the tests take the machine's own OpenCL, or skip and say how to get one.
test: .venv/has-test $(if $(CONDA_TOOL),.pocl/complete)
	if [ -f .pocl/complete ]; then export OCL_ICD_VENDORS="$(CURDIR)/$(POCL_VENDORS)"; fi; \
	$(BIN)/python -m pytest $(PYTEST_ARGS)

# mypy checks our calls into the optional libraries, so it needs them installed.
lint: .venv/has-lint .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src

clean:
	rm -rf .venv .pocl .hypothesis .mypy_cache .pytest_cache .ruff_cache build dist

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@

.pocl/complete:
	rm -rf .pocl
	"$(CONDA_TOOL)" create --yes --quiet --prefix "$(CURDIR)/.pocl" --override-channels --channel conda-forge "pocl=7"
	@touch $@
