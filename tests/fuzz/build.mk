# libFuzzer targets, built by clang in a variant of their own. Corpora stay for the next run.

FUZZ_TARGETS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SECONDS ?= 60
# 0 lets libFuzzer choose.
FUZZ_SEED ?= 0

.PHONY: fuzz
fuzz: ## run each of FUZZ_TARGETS (default: all) for FUZZ_SECONDS
	@scripts/setup.sh build python fuzz
	@python3 tests/fuzz/seeds.py $(BUILD)/fuzz/corpus
	+@$(SUBMAKE) --silent --keep-going VARIANT=fuzz CC=clang NVCC= $(FUZZ_TARGETS:%=fuzz-%)

ifeq ($(VARIANT),fuzz)
SANITIZE := $(SANITIZE_asan) -fsanitize=fuzzer-no-link

$(addprefix $(OUT)/bin/fuzz_,tokenizer schema gbnf tags tools lark): $(GRAMMAR_READER_OBJECTS)
$(FUZZ_TARGETS:%=$(OUT)/bin/fuzz_%): $(OUT)/bin/%: $(OUT)/obj/tests/fuzz/%.o $(DAEMON) \
		$(LPSCTL_ARCHIVE)
	@mkdir -p $(@D)
	$(LINK) -fsanitize=fuzzer -o $@ $(filter %.o,$^) $(filter %.a,$^) $(DAEMON_LIBS) $(LPSCTL_LIBS) \
		$(GRAMMAR_WORKER_LIBS)

fuzz-%: $(OUT)/bin/fuzz_%
	tests/fuzz/run.sh $< $(OUT)/corpus/$* $(FUZZ_SECONDS) $(FUZZ_SEED)
endif
