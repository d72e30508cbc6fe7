# The Python package's suites. PYTEST_FLAGS='-k seed' chooses tests.

PYTEST_FLAGS ?=
PYTHON_TORCH_TESTS := $(addprefix tests/python/slow/,test_torch.py test_torch_ops.py test_training.py test_models.py \
	test_examples.py)
PYTHON_QUICK := tests/python --ignore tests/python/slow

.PHONY: run-python run-python-asan test-python test-python-torch test-python-slow
# Under ASan the two long tests would exercise only what the kernels' own suite does.
run-python: python $(STANDIN)
	@$(if $(STANDIN),$(STANDIN_ENV)) $(VENV_PYTHON) -m pytest $(PYTHON_QUICK) $(PYTEST_FLAGS) \
		$(if $(VARIANT),$(addprefix --ignore tests/python/,test_conformance.py test_crowd.py))

run-python-asan:
	@$(MAKE) --no-print-directory VARIANT=asan run-python

# Side by side, since each keeps little more than one core busy.
test-python: python
	+@$(SUBMAKE) --output-sync run-python run-python-asan

test-python-torch: $(PYTHON_PACKAGE) $(GRAMMAR_ENGINE) peers-env
	@$(PEERS_PYTHON) -m pytest $(PYTHON_TORCH_TESTS) $(PYTEST_FLAGS)

test-python-slow: python
	@$(VENV_PYTHON) -m pytest tests/python/slow $(addprefix --ignore ,$(PYTHON_TORCH_TESTS)) \
		$(PYTEST_FLAGS)

TESTS += test-python
SLOW_TESTS += test-python-torch test-python-slow
TEST_PROGRAMS += $(PYTHON_PACKAGE) $(VENV_READY)
ASAN_PROGRAMS += $(PYTHON_PACKAGE)
