# Every target installs what it needs. uv goes into .tools/ unless it is on PATH.
PYTHON ?= python3
UV := $(or $(shell command -v uv),.tools/uv/bin/uv)
RUN := $(UV) run --frozen
# Tests and benchmarks start Shakeout hundreds of times, and each start would compile it again.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(PATH):$(CURDIR)/.tools/conda/bin

.PHONY: demo quick test soak lint bench programs

demo: | $(UV)
	$(RUN) --no-dev shakeout demo

# The tests of logic, which start no agent, server or browser.
QUICK := tests/base tests/wire tests/explore/test_*.py tests/explore/scenario \
	$(patsubst %,tests/explore/standin/test_%.py,stand_in odd_messages offered_tools) \
	$(patsubst %,tests/chaos/test_%.py,files lifecycle preflight runtime) \
	$(patsubst %,tests/guard/test_%.py,core retry_scenarios tool_failures) \
	$(patsubst %,tests/heal/test_%.py,gates learning) \
	tests/flaky/test_comparison.py tests/project/test_surface.py

quick: | $(UV)
	$(RUN) pytest -n 2 $(QUICK) $(ARGS)

# One more worker than the two cores of CI, since many tests wait on a process or a timer.
test: programs | $(UV)
	$(RUN) pytest -n 3 --dist loadgroup $(ARGS)

soak: programs | $(UV)
	$(RUN) pytest -m soak -s $(ARGS)

lint: | $(UV)
	$(UV) lock --check
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

bench: programs | $(UV)
	$(RUN) --group bench python bench/run.py $(ARGS)

programs:
	@.ci/programs

# Debian's Python may lack either venv or pip, so try both.
.tools/uv/bin/uv:
	($(PYTHON) -m venv .tools/uv && .tools/uv/bin/pip install --quiet uv) \
		|| (rm -rf .tools/uv && $(PYTHON) -m pip install --quiet --target .tools/uv uv)
