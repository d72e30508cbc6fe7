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

# $(call engine_python,ENVIRONMENT) is that environment's Python, with this tree's package.
ENGINE_PATH := $(abspath $(OUT)/python tests/engines tests/python bench/engines)
engine_python = PYTHONPATH='$(subst $() ,:,$(ENGINE_PATH))' $(1)/bin/python
ENGINE_HARNESS := $(PYTHON_PACKAGE) $(ENGINE_CLIENT)/installed

# A part adds its target to ENGINE_TESTS.
.PHONY: test-engines

test-engines: ## install vLLM, SGLang and llama-server into ENGINES, and test each with lpsd
	+@$(MAKE) --no-print-directory --keep-going -j1 $(ENGINE_TESTS)
