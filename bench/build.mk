# The CPU benchmark. Its C contenders are small shared objects that bench/cpu/run.py loads.

BENCH := $(OUT)/bench
FLOORS := $(patsubst %,$(BENCH)/floors-%.so,scalar $(ISAS_$(MACHINE)))
LLAMA_CHAIN := $(call objects,bench/cpu/llama_chain.c)

$(FLOORS): $(BENCH)/floors-%.so: bench/cpu/floors.c $(OUT)/obj/kernels/cpu/passes-%.o
	@mkdir -p $(@D)
	$(COMPILE) -DLPSD_ISA_$* $(ISA_FLAGS_$*) $(PASS_FLAGS) -shared $< -o $@ -lm

$(LLAMA_CHAIN): OBJECT_FLAGS = $(LLAMA_FLAGS) -O3
$(LLAMA_CHAIN): | peers-env
$(BENCH)/llama_chain.so: $(LLAMA_CHAIN)
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $^ $(LLAMA_LIBS) -lm

$(BENCH)/c_calls.so: $(call objects,bench/cpu/c_calls.c) $(LIBLPSD)
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $< -L$(OUT)/lib -llpsd -Wl,-rpath,'$$ORIGIN/../lib'

ifeq ($(wildcard $(PEERS_ENV)/include/llama.h),)
TIDY_SKIP += bench/cpu/llama_chain.c
endif

RUN_BENCH = PYTHONPATH=$(OUT)/python:tests/conformance:tests/peers $(PEERS_ENV)/bin/python

.PHONY: bench bench-stability
bench: $(FLOORS) $(BENCH)/llama_chain.so $(BENCH)/c_calls.so $(PYTHON_PACKAGE) peers-env ## time the CPU kernels beside their peers (ONLY=filters, BESIDE=another/liblpsd.so)
	$(RUN_BENCH) bench/cpu/run.py $(BENCH) $(ONLY) $(BESIDE:%=--beside %)

bench-stability: $(PYTHON_PACKAGE) peers-env ## count the tokens that a batch's rounding changes, for each draw
	$(RUN_BENCH) bench/cpu/stability.py
