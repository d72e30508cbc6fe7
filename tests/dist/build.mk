# The wheel and the sdist, installed as a user does. PYTEST_FLAGS='-k bare' chooses tests.

# The oldest and the newest Python that lpsd supports, and one that it refuses.
DIST_PYTHONS := 3.10 3.15
FREE_THREADED_PYTHON := 3.14t
DIST_SUITES := bookworm trixie
PYTHONS ?= $(BUILD)/pythons
DEBIAN_ROOTS ?= $(BUILD)/roots

$(PYTHONS)/%/installed:
	@echo "Installing from conda-forge into $(@D): Python $*"
	@micromamba create --quiet --yes --prefix '$(abspath $(@D))' --override-channels \
		--channel conda-forge python=$(*:t=) 'python_abi=*=*_cp$(subst .,,$*)'
	@touch $@

TRY_NAMESPACES := unshare --mount --net --pid --fork --mount-proc true

.PHONY: test-dist test-python-install run-dist dist-downloads
test-dist: ## make dist, and install it here and on bare Debian roots
	+@if [ "$$(id -u)" != 0 ] || ! command -v micromamba >/dev/null; then \
		echo "skipped: the bare Debian roots need root, and their Pythons need micromamba"; \
	elif ! refusal=$$($(TRY_NAMESPACES) 2>&1); then \
		$(SUBMAKE) --silent test-python-install && \
		echo "skipped: the bare Debian roots, since this machine refuses namespaces:" $$refusal; \
	else \
		$(SUBMAKE) --silent dist dist-downloads && $(SUBMAKE) --silent run-dist; \
	fi

test-python-install: ## the part of test-dist that needs neither root nor micromamba
	+@$(SUBMAKE) --silent dist
	+@$(SUBMAKE) --silent run-dist PYTEST_FLAGS="-k 'not bare and not free_threaded' $(PYTEST_FLAGS)"

dist-downloads: $(patsubst %,$(PYTHONS)/%/installed,$(DIST_PYTHONS) $(FREE_THREADED_PYTHON))
	@scripts/setup.sh roots
	@$(TRY_NAMESPACES) || exit 0; \
		for suite in $(DIST_SUITES); do scripts/debian-root.sh $$suite $(DEBIAN_ROOTS)/$$suite || exit; done

run-dist: python
	@LPSD_DIST='$(abspath $(DIST))' LPSD_CUDA_IMAGE='$(abspath $(CUDA_IMAGE))' \
		LPSD_ROOTS='$(subst $() ,:,$(abspath $(DIST_SUITES:%=$(DEBIAN_ROOTS)/%)))' \
		LPSD_PYTHONS='$(subst $() ,:,$(abspath $(DIST_PYTHONS:%=$(PYTHONS)/%)))' \
		LPSD_FREE_THREADED='$(abspath $(PYTHONS)/$(FREE_THREADED_PYTHON))' \
		$(VENV_PYTHON) -m pytest -o faulthandler_timeout=0 tests/dist $(PYTEST_FLAGS)
