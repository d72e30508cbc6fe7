# `make check`, for packagers: the suites that the system's own packages allow, with the flags of the
# build. It needs no network, installs nothing, and builds no sanitized variant.

# Each entry is a target, with what it needs beyond the build: packages of scripts/packages.txt, and
# llguidance, the grammar engine.
SYSTEM_PYTESTS := pytest-python pytest-lpsctl pytest-grammar
CHECKS := run-daemon-threads run-client-threads test-client-surface run-proto run-kernels run-daemon \
	run-supervisor run-client run-lpsctl-units $(SYSTEM_PYTESTS)
NEEDS_run-client-threads := llguidance
NEEDS_test-client-surface := g++
NEEDS_run-proto := libcriterion-dev
NEEDS_run-kernels := libcriterion-dev libsimde-dev
NEEDS_run-daemon := libcriterion-dev
NEEDS_run-supervisor := libcriterion-dev
NEEDS_run-client := libcriterion-dev llguidance
NEEDS_run-lpsctl-units := libcriterion-dev
NEEDS_pytest-python := python3-dev python3-numpy python3-pytest python3-typing-extensions
NEEDS_pytest-lpsctl := $(NEEDS_pytest-python)
NEEDS_pytest-grammar := $(NEEDS_pytest-python) python3-tokenizers llguidance

# The engine that is named, or that `make engine` left, or that PYTHON has.
FOUND_ENGINE = $(or $(LPSD_LLGUIDANCE),$(realpath $(GRAMMAR_ENGINE)),$(shell $(PYTHON) -c \
	'import importlib.util as u; print(*u.find_spec("llguidance").submodule_search_locations)' 2>/dev/null))
lacking = $(strip $(shell PYTHON='$(PYTHON)' CC='$(CC)' scripts/setup.sh --list $(1)) \
	$(if $(FOUND_ENGINE),,$(filter llguidance,$(1))))

# With the two names empty, no rule runs pip.
check_make = $(if $(FOUND_ENGINE),LPSD_LLGUIDANCE='$(FOUND_ENGINE)') $(SUBMAKE) --silent \
	GRAMMAR_ENGINE= VENV_READY=

.PHONY: check $(CHECKS:%=check-%) $(SYSTEM_PYTESTS)
check: all ## run the tests that the system's packages allow, offline, and name the rest
	+@SUITE_MAKE='$(SUBMAKE) --silent' scripts/run-suites.sh $(CHECKS:%=check-%)

$(CHECKS:%=check-%): check-%:
	+@lacking='$(call lacking,$(NEEDS_$*))'; \
		if [ -n "$$lacking" ]; then echo "skipped: needs $$lacking"; else $(check_make) $*; fi

$(SYSTEM_PYTESTS): pytest-%: $(PYTHON_PACKAGE) $(LIBLPSD_SDK) lpsctl-programs
	@PYTHONPATH='$(abspath $(OUT)/python):$(abspath tests/check)' $(PYTHON) -m pytest -p skip_absent \
		tests/$* --ignore tests/python/slow $(PYTEST_FLAGS)
