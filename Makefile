# Each target sets up what it needs in .venv. To use the Python you already have, add VENV= to the command.
VENV ?= .venv
PYTHON ?= python3
OLDEST_VENV ?= .venv-oldest
PY = $(if $(VENV),$(VENV)/bin/python,$(PYTHON))
with = $(if $(VENV),$(VENV)/installed-$(1))

.PHONY: demo test test-quick test-trainings test-oldest api lint bench test-gpu bench-gpu

demo: $(call with,core)
	$(PY) -m seg_lightning_metrics demo

test: $(call with,test)
	$(PY) -m pytest -n 2 --dist loadgroup

test-quick: $(call with,test)
	$(PY) -m pytest -n 2 -m "not slow" -k "not cuda"

test-trainings: $(call with,test)
	SEG_METRICS_TRAININGS=360 OMP_NUM_THREADS=1 $(PY) -m pytest -n auto tests/integrations/test_trainings.py

# The tests on the oldest packages that are supported.
test-oldest: $(OLDEST_VENV)/installed
	$(OLDEST_VENV)/bin/python -m pytest $(or $(PYTEST_ARGS),-n 2 --dist loadgroup)

api: $(call with,test)
	$(PY) docs/write_api.py

lint: $(call with,test)
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(if $(VENV),$(VENV)/bin/)lint-imports

# TABLES="logits headline" chooses tables, and TABLES=--help lists them.
bench: $(call with,bench)
	$(PY) -m benchmarks $(TABLES)

test-gpu: $(call with,test)
	$(PY) -c "import torch; assert torch.cuda.is_available(), 'there is no GPU'"
	$(PY) -m pytest -n auto --maxprocesses 8 -k "cuda or gpu" tests/engine tests/inputs tests/kernels/test_cuda.py tests/metrics tests/integrations/test_on_a_gpu.py tests/integrations/test_callback_on_devices.py

bench-gpu: $(call with,bench)
	$(PY) -m benchmarks.gpu

$(VENV)/installed-%: pyproject.toml constraints.txt
	test -x $(PY) || $(PYTHON) -m venv $(VENV)
	$(PY) -m pip install --quiet -c constraints.txt -e ".$(if $(filter core,$*),,[$*])"
	touch $@

$(OLDEST_VENV)/installed: pyproject.toml constraints-oldest.txt
	test -x $(OLDEST_VENV)/bin/python || $(PYTHON) -m venv $(OLDEST_VENV)
	$(OLDEST_VENV)/bin/python -m pip install --quiet -c constraints-oldest.txt -e ".[test]"
	touch $@
