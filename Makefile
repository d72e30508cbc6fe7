# Each part of the tree keeps its rules in a build.mk. `make help` lists the targets.

VERSION := 0.2.0

# VARIANT=asan or VARIANT=tsan builds the same programs, sanitized, in a folder of their own.
VARIANT ?=
BUILD ?= build
OUT := $(BUILD)$(if $(VARIANT),/$(VARIANT))

CFLAGS ?= -O2 -g
# CI and lint set WERROR=-Werror. A newer compiler's warning does not stop anyone else's build.
WERROR ?=
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2 $(WERROR)
SANITIZE_asan := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
SANITIZE_tsan := -O1 -fsanitize=thread
SANITIZE := $(SANITIZE_$(VARIANT))

LPSD_CPPFLAGS := -D_GNU_SOURCE -DLPSD_VERSION='"$(VERSION)"' -I. -I$(OUT)/gen -Iinclude
# The tokens depend on each float operation rounding once, so these come after the user's flags.
EXACT := -ffp-contract=off -fno-fast-math
COMPILE = $(CC) -std=c11 $(LPSD_CPPFLAGS) $(CPPFLAGS) $(WARNINGS) $(CFLAGS) $(SANITIZE) $(EXACT) \
	-fPIC -pthread -MMD -MP
LINK = $(CC) $(CFLAGS) $(SANITIZE) $(EXACT) -pthread $(LDFLAGS)

objects = $(patsubst %.c,$(OUT)/obj/%.o,$(1))

# $(eval $(call stamp,FILE,VARIABLE)) keeps the variable's value in the file, so whatever depends on
# the file is rebuilt when the value changes.
define stamp
ifneq ($$(strip $$(file <$(1))),$$(strip $$($(2))))
.PHONY: $(1)
endif
$(1): export STAMPED := $$($(2))
$(1):
	@mkdir -p $$(@D) && printf '%s\n' "$$$$STAMPED" > $$@
endef

# Every rule that runs a compiler depends on this.
FLAGS_STAMP := $(OUT)/obj/flags

# A build.mk adds its products to ALL, its quick suites to TESTS, and its slow ones to SLOW_TESTS.
# Headers that must exist before anything compiles go in GENERATED.
ALL :=
TESTS :=
SLOW_TESTS :=
GENERATED :=

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:

# In the order of their dependencies.
PARTS := scripts core kernels/cuda kernels grammar proto daemon clients/lib clients/lpsctl \
	clients/python clients/llama packaging bench bench/service tests
include $(wildcard $(PARTS:%=%/build.mk) tests/*/build.mk)

.PHONY: all clean help
all: $(ALL) ## build the daemon, the library and lpsctl

COMMANDS := $(COMPILE) $(LINK) $(CXX)
$(eval $(call stamp,$(FLAGS_STAMP),COMMANDS))

$(OUT)/obj/%.o: %.c $(FLAGS_STAMP) | $(GENERATED)
	@mkdir -p $(@D)
	$(COMPILE) $(OBJECT_FLAGS) -c $< -o $@

clean: ## remove everything that was built
	rm -rf $(BUILD)

help: ## list the targets
	@grep -hE '^[a-z-]+:.*## ' $(filter-out %.d,$(MAKEFILE_LIST)) | sort | \
		awk -F ':.*## ' '{ printf "  %-18s %s\n", $$1, $$2 }'

-include $(shell find $(OUT)/obj -name '*.d' 2>/dev/null)
