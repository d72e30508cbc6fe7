# `make check`, for packagers: the suites that the system's own packages allow, with the flags of the
# build. It needs no network, installs nothing, and builds no sanitized variant.

# Each entry is a target, with what it needs beyond the build: packages of scripts/packages.txt, and
# llguidance, the grammar engine.
CHECKS := run-daemon-threads run-client-threads test-client-surface run-proto run-kernels run-daemon \
	run-supervisor run-client run-lpsctl-units system-pytest
NEEDS_run-client-threads := llguidance
NEEDS_test-client-surface := g++
NEEDS_run-proto := libcriterion-dev
NEEDS_run-kernels := libcriterion-dev libsimde-dev
NEEDS_run-daemon := libcriterion-dev
NEEDS_run-supervisor := libcriterion-dev
NEEDS_run-client := libcriterion-dev llguidance
NEEDS_run-lpsctl-units := libcriterion-dev
NEEDS_system-pytest := python3-dev python3-numpy python3-pytest

# The engine that is named, or that `make engine` left, or that PYTHON has.
FOUND_ENGINE = $(or $(LPSD_LLGUIDANCE),$(realpath $(GRAMMAR_ENGINE)),$(shell $(PYTHON) -c \
	'import importlib.util as u; print(*u.find_spec("llguidance").submodule_search_locations)' 2>/dev/null))
lacking = $(strip $(shell PYTHON='$(PYTHON)' CC='$(CC)' scripts/setup.sh --list $(1)) \
	$(if $(FOUND_ENGINE),,$(filter llguidance,$(1))))

# With the two names empty, no rule runs pip.
check_make = $(if $(FOUND_ENGINE),LPSD_LLGUIDANCE='$(FOUND_ENGINE)') $(SUBMAKE) --silent \
	GRAMMAR_ENGINE= VENV_READY=

.PHONY: check $(CHECKS:%=check-%) system-pytest
check: all ## run the tests that the system's packages allow, offline, and name the rest
	+@SUITE_MAKE='$(SUBMAKE) --silent' scripts/run-suites.sh $(CHECKS:%=check-%)

$(CHECKS:%=check-%): check-%:
	+@lacking='$(call lacking,$(NEEDS_$*))'; \
		if [ -n "$$lacking" ]; then echo "skipped: needs $$lacking"; else $(check_make) $*; fi

system-pytest: $(PYTHON_PACKAGE) $(LIBLPSD_SDK) $(FAULTY_LPSCTL)
	@$(PYTHON_ENV) $(PYTHON) -m pytest -o pythonpath='python conformance check' -p skip_absent \
		$(PYTHON_QUICK) tests/lpsctl tests/grammar $(PYTEST_FLAGS)
