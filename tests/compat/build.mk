# Today's build against the release, which is built from git's history.

RELEASE := 8444b34
RELEASE_TREE := $(BUILD)/compat/$(RELEASE)

# The release is built without CUDA, and a newer compiler's warnings do not stop it.
RELEASE_MAKE = $(SUBMAKE) --silent -C $(RELEASE_TREE) BUILD=build VARIANT= NVCC= CUDA_HEADERS= \
	CFLAGS=-O1 WERROR= CPPFLAGS='$(CPPFLAGS) $(NANOPB_FLAGS)'

$(RELEASE_TREE)/.built:
	@echo "Building the release, $(RELEASE)"
	@mkdir -p $(@D)
	@git archive $(RELEASE) | tar -x -C $(@D)
	+@$(RELEASE_MAKE) all build/python/lpsd/.linked build/python/lpsd/_native.abi3.so
	@touch $@

.PHONY: test-compat run-compat
test-compat: ## check that what was written for the release still works
	+@if git cat-file -e $(RELEASE):Makefile 2>/dev/null; then \
		scripts/setup.sh build python test && $(SUBMAKE) --silent run-compat; \
	else \
		echo "skipped: the release, commit $(RELEASE), is not in this checkout's git history"; \
	fi

run-compat: all $(PYTHON_PACKAGE) $(VENV_READY) $(RELEASE_TREE)/.built
	@CC='$(CC)' LPSD_RELEASE='$(abspath $(RELEASE_TREE))' $(VENV_PYTHON) -m pytest tests/compat \
		$(PYTEST_FLAGS)
