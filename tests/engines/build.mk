# The model servers, each installed under ENGINES and driven on loopback. They take minutes, so they
# are in neither TESTS nor SLOW_TESTS. PYTEST_FLAGS='-k seed' chooses tests.

ENGINES ?= $(BUILD)/engines
VLLM := $(ENGINES)/vllm-0.36.0
VLLM_PREVIOUS := $(ENGINES)/vllm-0.35.0
SGLANG := $(ENGINES)/sglang-1.0.1
ENGINE_CLIENT := $(ENGINES)/client

$(ENGINES)/uv/bin/uv:
	python3 -m venv $(ENGINES)/uv
	$(ENGINES)/uv/bin/pip install --quiet --disable-pip-version-check uv

$(ENGINES)/%/installed: | $(ENGINES)/uv/bin/uv
	@tests/engines/install.sh $(@D)

# $(call engine_python,ENVIRONMENT) is that environment's Python, with this tree's package. An
# engine that may not keep its bytecode takes three times as long to start.
ENGINE_PATH := $(abspath $(OUT)/python tests/engines tests/python bench/engines)
engine_python = PYTHONDONTWRITEBYTECODE= PYTHONPATH='$(subst $() ,:,$(ENGINE_PATH))' $(1)/bin/python
ENGINE_HARNESS := $(PYTHON_PACKAGE) $(ENGINE_CLIENT)/installed

# A part adds its target to ENGINE_TESTS.
ENGINE_TESTS += test-vllm test-vllm-parallel test-vllm-previous test-sglang
.PHONY: test-engines test-vllm test-vllm-parallel test-vllm-previous test-sglang install-vllm

test-engines: ## install vLLM, SGLang and llama-server into ENGINES, and test each with lpsd
	+@$(MAKE) --no-print-directory --keep-going -j1 $(ENGINE_TESTS)

install-vllm: $(VLLM)/installed

VLLM_TESTS := $(addprefix tests/engines/test_vllm,_sampler.py _grammar.py .py) -k 'not parallel'
test-vllm: $(PYTHON_PACKAGE) $(VLLM)/installed
	@$(call engine_python,$(VLLM)) -m pytest $(VLLM_TESTS) $(PYTEST_FLAGS)

test-vllm-parallel: $(PYTHON_PACKAGE) $(VLLM)/installed
	@$(call engine_python,$(VLLM)) -m pytest tests/engines/test_vllm.py -k parallel $(PYTEST_FLAGS)

test-vllm-previous: $(PYTHON_PACKAGE) $(VLLM_PREVIOUS)/installed
	@$(call engine_python,$(VLLM_PREVIOUS)) -m pytest $(VLLM_TESTS) $(PYTEST_FLAGS)

test-sglang: $(PYTHON_PACKAGE) $(SGLANG)/installed
	@$(call engine_python,$(SGLANG)) -m pytest tests/engines/test_sglang.py $(PYTEST_FLAGS)

# ONLY=speed or ONLY=seeds runs one part. ONLY=grammars times vLLM with LPSD_GRAMMAR off and on.
BENCH_MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
.PHONY: bench-engines bench-vllm bench-sglang
bench-engines: ## time vLLM and SGLang with their own samplers and with lpsd (or bench-vllm alone)
	+@$(MAKE) --no-print-directory -j1 bench-vllm bench-sglang

bench-vllm: $(PYTHON_PACKAGE) $(VLLM)/installed
	@$(call engine_python,$(VLLM)) -u bench/engines/compare.py vllm $(BENCH_MODEL) $(ONLY)

bench-sglang: $(PYTHON_PACKAGE) $(SGLANG)/installed
	@$(call engine_python,$(SGLANG)) -u bench/engines/compare.py sglang $(BENCH_MODEL) $(ONLY)
