# The supervisor's archive, and the worker program that it starts.

GRAMMAR := $(OUT)/obj/libgrammar.a
GRAMMAR_LIBS := -ldl

$(GRAMMAR): $(call objects,$(wildcard grammar/*.c grammar/supervisor/*.c))
	rm -f $@
	$(AR) rcs $@ $^

GRAMMAR_WORKER := $(OUT)/libexec/lpsd/lpsd-grammar
GRAMMAR_WORKER_LIBS := $(CJSON_LIBS) $(PCRE2_LIBS) -ldl -lm
# What the worker has that needs no engine, and so can be fuzzed.
GRAMMAR_READER_OBJECTS := $(call objects,$(addprefix core/base/,fault.c file.c text.c) \
	grammar/token_name.c $(wildcard $(addprefix grammar/,vocab/*.c schema/*.c translate/*.c)))
ALL += $(GRAMMAR_WORKER)

$(GRAMMAR_WORKER): $(GRAMMAR_READER_OBJECTS) \
		$(call objects,grammar/settings.c $(wildcard grammar/worker/*.c))
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(GRAMMAR_WORKER_LIBS)

# The newest tested engine. `make engine` and the .deb take it, and the worker names a later one.
LLGUIDANCE_TESTED := 1.9.1
LLGUIDANCE ?= llguidance==$(LLGUIDANCE_TESTED)
ENGINE_LOADER := $(call objects,grammar/worker/engine.c)
$(ENGINE_LOADER): grammar/build.mk
$(ENGINE_LOADER): OBJECT_FLAGS += -DLLGUIDANCE_TESTED='"$(LLGUIDANCE_TESTED)"'

# The worker of every variant finds the engine here.
GRAMMAR_ENGINE := $(BUILD)/llguidance/_lib.abi3.so
$(eval $(call stamp,$(BUILD)/llguidance.requirement,LLGUIDANCE))

.PHONY: engine
engine: $(GRAMMAR_ENGINE) ## install llguidance, the grammar engine, into the build folder

# A venv brings its own pip, which the system's Python may lack. Naming the ABI gives the same file
# under any Python, a free-threaded one too.
$(GRAMMAR_ENGINE): $(BUILD)/llguidance.requirement
	@echo "Installing with pip into $(@D): $(LLGUIDANCE)"
	@rm -rf $(@D) $(@D).new
	@python3 -m venv $(@D).new
	@$(@D).new/bin/pip install --quiet --disable-pip-version-check --no-deps --only-binary :all: \
		--python-version 3.10 --abi abi3 --no-compile --target $(@D).new/target '$(LLGUIDANCE)'
	@cp $$(find $(@D).new/target/*.dist-info -name LICENSE) $(@D).new/target/llguidance
	@mv $(@D).new/target/llguidance $(@D) && rm -rf $(@D).new && touch $@
