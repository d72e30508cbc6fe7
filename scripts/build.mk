# Set-up, the demo and lint.

# nproc would obey OMP_NUM_THREADS, which is often set for a model.
JOBS ?= $(shell OMP_NUM_THREADS= nproc)
# A second make sees what set-up has just installed, and uses every core unless told otherwise.
# Start its line with +, or it is cut off from the jobs of `make -j`.
SUBMAKE = $(MAKE) --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))

# The system's libraries. If one is missing, the check below names its package.
PKG_CONFIG ?= pkg-config
pkg_config = $(shell $(PKG_CONFIG) $(1) 2>/dev/null || true)
LIBRARIES := libuv libcjson libpcre2-8 libevent_extra
LPSD_CPPFLAGS += $(patsubst -I%,-isystem %,$(call pkg_config,--cflags $(LIBRARIES)))
UV_LIBS := $(call pkg_config,--libs libuv)
CJSON_LIBS := $(call pkg_config,--libs libcjson)
PCRE2_LIBS := $(call pkg_config,--libs libpcre2-8)
EVENT_LIBS := $(call pkg_config,--libs libevent_extra libevent_core)

# Plain make installs nothing, but names what is missing before the compiler stumbles on it.
GENERATED += $(BUILD)/packages.checked
$(BUILD)/packages.checked:
	@scripts/setup.sh --check build
	@mkdir -p $(@D) && touch $@

.PHONY: setup demo peers-env lint lint-env lint-format lint-layers lint-tidy lint-python lint-shell \
	format
setup: ## install the system packages that the build needs
	@scripts/setup.sh build

demo: ## install what is missing, start a daemon, and sample real logits
	@scripts/setup.sh build python
	@echo "Building lpsd"
	+@$(SUBMAKE) --silent all engine
	@examples/demo/run.sh $(OUT)/bin

PEERS_ENV ?= $(BUILD)/peers
peers-env: ## install torch, transformers and llama.cpp from conda-forge into PEERS_ENV
	@scripts/peers-env.sh $(PEERS_ENV)

LINT_ENV ?= $(BUILD)/lint-env
LINT_TOOLS := scripts/lint-requirements.txt
lint-env:
	@cmp -s $(LINT_TOOLS) $(LINT_ENV)/installed || { \
		echo "Installing with pip into $(LINT_ENV):" $$(cat $(LINT_TOOLS)) && \
		python3 -m venv $(LINT_ENV) && $(LINT_ENV)/bin/pip install --quiet -r $(LINT_TOOLS) && \
		cp $(LINT_TOOLS) $(LINT_ENV)/installed; }

# PATHS="daemon tests/daemon" narrows lint and format to those files and folders.
PATHS ?= .
sources = $(sort $(patsubst ./%,%,$(shell find $(PATHS) \
	\( -name build -o -name .git -o -path './$(BUILD)' \) -prune -o -type f -print | grep -E '$(1)')))
C_FILES = $(call sources,\.(c|h|cc|cpp|cu|cuh)$$)
PYTHON_FILES = $(call sources,\.pyi?$$)
SHELL_FILES = $(call sources,\.(sh|bash)$$|\.ci/run$$|debian/(postinst|prerm|postrm)$$)
# A part adds to TIDY_SKIP the files that cannot be compiled by themselves.
TIDY_FILES = $(filter-out $(TIDY_SKIP),$(filter %.c,$(C_FILES)))
TYPED_FILES = $(filter-out tests/% %/setup.py,$(PYTHON_FILES))

lint: ## run clang-format, clang-tidy, ruff, mypy, shellcheck and the check of layers (on PATHS)
	@scripts/setup.sh build python test lint
	+@$(SUBMAKE) --keep-going VARIANT=lint NVCC= WERROR=-Werror lint-format lint-layers \
		lint-python lint-shell lint-tidy
	@echo "lint is clean"

lint-format:
	@$(if $(C_FILES),clang-format --dry-run --Werror $(C_FILES))

# The .def tables are aligned by hand, so clang-format leaves them alone.
lint-layers:
	@scripts/check-layers.sh $(C_FILES) $(call sources,\.def$$)

lint-shell:
	@$(if $(SHELL_FILES),shellcheck $(SHELL_FILES))

lint-python: lint-env
	@$(if $(PYTHON_FILES),$(LINT_ENV)/bin/ruff check --quiet $(PYTHON_FILES))
	@$(if $(PYTHON_FILES),$(LINT_ENV)/bin/ruff format --quiet --diff $(PYTHON_FILES))
	@$(if $(TYPED_FILES),$(LINT_ENV)/bin/mypy --no-error-summary $(TYPED_FILES))

ifeq ($(VARIANT),lint)
$(eval COMPILE = scripts/tidy.sh $(value COMPILE))
.SILENT:
.SECONDEXPANSION:
lint-tidy: $$(call objects,$$(TIDY_FILES))
endif

format: lint-env ## rewrite the sources (in PATHS) in the project's format
	@$(if $(C_FILES),clang-format -i $(C_FILES))
	@$(if $(PYTHON_FILES),$(LINT_ENV)/bin/ruff check --quiet --select I --fix $(PYTHON_FILES))
	@$(if $(PYTHON_FILES),$(LINT_ENV)/bin/ruff format --quiet $(PYTHON_FILES))
