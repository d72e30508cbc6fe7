# The supervisor on a scripted engine, and constraints from Python on the real one.

SCRIPTED_ENGINE := $(BUILD)/tests/libscripted-engine.so
$(SCRIPTED_ENGINE): tests/grammar/scripted_engine.c tests/grammar/scripted_engine.h \
		grammar/worker/engine.h $(if $(VARIANT),,$(FLAGS_STAMP))
	@mkdir -p $(@D)
	$(CC) -std=c11 $(LPSD_CPPFLAGS) $(WARNINGS) $(CFLAGS) -fPIC -shared -o $@ $<

# ThreadSanitizer does not follow a fork, and the worker shares nothing between threads.
SCRIPTED_WORKER := $(GRAMMAR_WORKER:$(BUILD)/tsan/%=$(BUILD)/%)
$(call objects,$(wildcard tests/grammar/*.c)): OBJECT_FLAGS = \
	-DSCRIPTED_ENGINE='"$(SCRIPTED_ENGINE)"' -DSCRIPTED_WORKER='"$(SCRIPTED_WORKER)"'

SUPERVISOR_OBJECTS := $(call objects,tests/grammar/peer.c) $(GRAMMAR) $(CORE)

$(eval $(call criterion_suite,supervisor,$(call objects,tests/grammar/test_supervisor.c) \
	$(SUPERVISOR_OBJECTS),-ldl,$(GRAMMAR_WORKER) $(SCRIPTED_ENGINE)))

$(OUT)/tests/supervisor-threads: $(call objects,tests/grammar/threads.c) $(SUPERVISOR_OBJECTS)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ -ldl

.PHONY: test-supervisor-threads test-grammar test-grammar-cuda test-grammar-real
test-supervisor-threads: $(GRAMMAR_WORKER) $(SCRIPTED_ENGINE)
	@$(MAKE) --no-print-directory VARIANT=tsan $(BUILD)/tsan/tests/supervisor-threads
	$(RUN_TSAN) $(BUILD)/tsan/tests/supervisor-threads

test-grammar test-grammar-cuda test-grammar-real: $(PYTHON_PACKAGE) $(VENV_READY) $(GRAMMAR_ENGINE)
test-grammar:
	$(VENV_PYTHON) -m pytest tests/grammar

test-grammar-cuda: $(STANDIN)
ifeq ($(STANDIN),)
	@echo "skipped: the stand-in driver needs cuda.h, from the CUDA toolkit 12 or later"
else
	$(STANDIN_ENV) $(VENV_PYTHON) -m pytest tests/grammar/on_cuda.py
endif

test-grammar-real:
	$(VENV_PYTHON) -m pytest tests/grammar/real_tokenizers.py

# The name is written out, since tests/llama/build.mk is read later.
.PHONY: test-grammar-peers
test-grammar-peers: $(PYTHON_PACKAGE) $(GRAMMAR_ENGINE) $(BUILD)/models/gpt2.gguf peers-env
	@GPT2_GGUF=$(GPT2_GGUF) $(PEERS_PYTHON) -m pytest tests/grammar/real_model.py \
		tests/grammar/against_llama.py $(PYTEST_FLAGS)

TESTS += test-supervisor-threads test-grammar test-grammar-cuda
SLOW_TESTS += test-grammar-real test-grammar-peers
