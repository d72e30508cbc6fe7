# The transformers adapter on the oldest and the newest release, and the examples that drive other
# runtimes. PYTEST_FLAGS='-k seed' chooses tests.

# An overlay is a virtual environment that adds packages from PyPI to the peers' torch.
OVERLAYS ?= $(BUILD)/overlays
OVERLAY_transformers-oldest := transformers==5.0.0
OVERLAY_transformers-newest := transformers
OVERLAY_onnxruntime-genai := onnxruntime-genai onnx-ir

$(OVERLAYS)/%/installed: | peers-env
	@echo "Installing with pip into $(@D): $(OVERLAY_$*)"
	$(PEERS_ENV)/bin/python -m venv --clear --system-site-packages --without-pip $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --upgrade $(OVERLAY_$*)
	@touch $@

# conda-forge builds llama-cpp-python against a llama.cpp of its own.
$(OVERLAYS)/llama-cpp-python/installed:
	@echo "Installing from conda-forge into $(@D): llama-cpp-python"
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --override-channels \
		--channel conda-forge llama-cpp-python 'llama.cpp=*=cpu*' 'python>=3.10'
	@touch $@

TRANSFORMERS_OVERLAYS := $(OVERLAYS)/transformers-oldest $(OVERLAYS)/transformers-newest
SLOW_TESTS += test-transformers
ENGINE_TESTS += test-runtime-examples
.PHONY: test-transformers test-runtime-examples

test-transformers: $(PYTHON_PACKAGE) $(GRAMMAR_ENGINE) $(TRANSFORMERS_OVERLAYS:%=%/installed)
	@for overlay in $(TRANSFORMERS_OVERLAYS); do $(PYTHON_ENV) $$overlay/bin/python -m pytest \
		tests/adapters/test_transformers.py $(PYTEST_FLAGS) || exit; done

# The peers' torch needs their libstdc++, and the builder would load the system's first.
$(BUILD)/models/smollm2-onnx/genai_config.json: | $(OVERLAYS)/onnxruntime-genai/installed
	ORT_DISABLE_TELEMETRY=1 LD_PRELOAD=$(abspath $(PEERS_ENV))/lib/libstdc++.so.6 \
		$(OVERLAYS)/onnxruntime-genai/bin/python -m onnxruntime_genai.models.builder \
		-m HuggingFaceTB/SmolLM2-135M-Instruct -p fp32 -e cpu -o $(@D) -c $(@D).cache \
		--extra_options hf_token=false

test-runtime-examples: python $(BUILD)/models/smollm2-onnx/genai_config.json \
		$(BUILD)/models/gpt2.gguf $(OVERLAYS)/llama-cpp-python/installed
	@ORT_DISABLE_TELEMETRY=1 LPSD_OVERLAYS=$(OVERLAYS) LPSD_MODELS=$(BUILD)/models \
		$(VENV_PYTHON) -m pytest tests/adapters/test_runtime_examples.py $(PYTEST_FLAGS)
