# The llama.cpp adapter. Users compile it against their own llama.h; the tests use the peers'.

LLAMA_OBJECTS := $(call objects,clients/llama/lpsd_llama.c)
LLAMA_FLAGS = -Iclients/llama -idirafter $(PEERS_ENV)/include
LLAMA_LIBS = $(PEERS_ENV)/lib/libllama.so -Wl,-rpath,'$(abspath $(PEERS_ENV))/lib'

$(LLAMA_OBJECTS): OBJECT_FLAGS = $(LLAMA_FLAGS)
$(LLAMA_OBJECTS): | peers-env

# The library for llama-server has its own llama.h, so it builds without llama.cpp. It binds lazily,
# because programs without libllama inherit LD_PRELOAD too.
LLAMA_PRELOAD := $(OUT)/lib/liblpsd-llama.so
LLAMA_PRELOAD_OBJECTS := $(filter-out $(LLAMA_OBJECTS), \
	$(call objects,$(wildcard clients/llama/*.c clients/llama/server/*.c)))
ALL += $(LLAMA_PRELOAD)

.PHONY: llama
llama: $(LLAMA_PRELOAD) ## build liblpsd-llama.so, which a stock llama-server preloads

$(LLAMA_PRELOAD_OBJECTS): OBJECT_FLAGS = -Iclients/llama/server
$(LLAMA_PRELOAD): $(LLAMA_PRELOAD_OBJECTS) clients/llama/server/exports.map | $(LIBLPSD)
	$(LINK) -shared -o $@ $(filter %.o,$^) -Wl,--version-script,$(filter %.map,$^) -z lazy \
		-Wl,-soname,$(@F) -L$(@D) -llpsd -ldl -lm -Wl,-rpath,'$$ORIGIN'

ifeq ($(wildcard $(PEERS_ENV)/include/llama.h),)
TIDY_SKIP += clients/llama/lpsd_llama.c tests/llama/%
endif
