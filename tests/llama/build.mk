# The llama.cpp adapter against conda-forge's libllama, which also runs gpt2 for it.

GPT2_GGUF := $(BUILD)/models/gpt2.gguf
LLAMA_TEST_OBJECTS := $(call objects,$(wildcard tests/llama/*.c))

$(LLAMA_TEST_OBJECTS): OBJECT_FLAGS = $(LLAMA_FLAGS) -DGGUF_PATH='"$(GPT2_GGUF)"'
$(LLAMA_TEST_OBJECTS): | peers-env

$(GPT2_GGUF): tests/llama/make_gguf.py | peers-env
	@mkdir -p $(@D)
	$(PEERS_ENV)/bin/python $< $@

$(OUT)/tests/llama: $(LLAMA_TEST_OBJECTS) $(LLAMA_OBJECTS) \
		$(call objects,$(patsubst %,clients/llama/server/%.c,grammar report triggers vocabulary)) \
		$(call objects,$(wildcard tests/support/*.c)) $(LIBLPSD_STATIC)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LIBLPSD_LIBS) $(LLAMA_LIBS) $(PEERS_ENV)/lib/libggml-base.so -lcriterion

SLOW_TESTS += test-llama
.PHONY: test-llama
test-llama: $(OUT)/tests/llama $(GPT2_GGUF) all $(GRAMMAR_ENGINE)
	@scripts/run-criterion.sh $< $(if $(FILTER),--filter '$(FILTER)')

SERVED_GGUF := $(BUILD)/models/gpt2-q8_0.gguf
$(SERVED_GGUF): $(GPT2_GGUF)
	$(PEERS_ENV)/bin/llama-quantize $< $@ q8_0 1 >$@.log 2>&1

LLAMA_SERVER_ENV = LLAMA_SERVER='$(abspath $(PEERS_ENV))/bin/llama-server' \
	LLAMA_MODEL='$(abspath $(SERVED_GGUF))' LLAMA_PRELOAD='$(abspath $(LLAMA_PRELOAD))'
LLAMA_PROBE := $(OUT)/bench/llama-probe.so

$(LLAMA_PROBE): $(call objects,bench/llama/probe.c)
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $^ -ldl

ENGINE_TESTS += test-llama-server
.PHONY: test-llama-server bench-llama-server
test-llama-server: $(ENGINE_HARNESS) $(LLAMA_PRELOAD) $(SERVED_GGUF) all $(GRAMMAR_ENGINE)
	@$(LLAMA_SERVER_ENV) $(call engine_python,$(ENGINE_CLIENT)) -m pytest \
		tests/engines/test_llama_server.py $(PYTEST_FLAGS)

bench-engines: bench-llama-server
bench-llama-server: $(ENGINE_HARNESS) $(LLAMA_PRELOAD) $(LLAMA_PROBE) $(SERVED_GGUF) all \
		$(GRAMMAR_ENGINE)
	@$(LLAMA_SERVER_ENV) $(call engine_python,$(ENGINE_CLIENT)) -u bench/llama/compare_server.py \
		$(abspath $(LLAMA_PROBE)) $(ONLY)
