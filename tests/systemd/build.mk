# The Debian package under systemd, in a container that boots a throwaway root.

DEBIAN_ROOTS ?= $(BUILD)/roots
# The package needs the libraries that it was built with, so the guest is of this machine's suite.
GUEST_SUITE ?= $(shell . /etc/os-release && test "$$ID" = debian && echo "$$VERSION_CODENAME")
GUEST_ROOT = $(BUILD)/systemd/$(GUEST_SUITE)
RELEASE_PACKAGE := $(RELEASE_TREE)/build/lpsd.deb

$(RELEASE_PACKAGE): $(RELEASE_TREE)/.built | $(GRAMMAR_ENGINE)
	@cp -r $(dir $(GRAMMAR_ENGINE)) $(@D)
	+@$(RELEASE_MAKE) deb >/dev/null
	@mv $(@D)/lpsd_*.deb $@

# A program from before the upgrade, as a model server would be.
$(BUILD)/systemd/client: tests/systemd/client.c $(RELEASE_TREE)/.built
	@mkdir -p $(@D)
	$(CC) -std=c11 -D_GNU_SOURCE $(WARNINGS) $(CFLAGS) -I$(RELEASE_TREE)/build/include -o $@ $< \
		-L$(RELEASE_TREE)/build/lib -llpsd

.PHONY: test-systemd run-systemd
test-systemd: ## as root, boot Debian in a container, and test the package under its systemd
	+@if [ "$$(id -u)" != 0 ]; then \
		echo "skipped: only root can boot the container"; \
	elif [ -z '$(GUEST_SUITE)' ]; then \
		echo "skipped: this is not Debian; set GUEST_SUITE to a suite with libraries as new as these"; \
	elif ! git cat-file -e $(RELEASE):Makefile 2>/dev/null; then \
		echo "skipped: the release, commit $(RELEASE), is not in this checkout's git history"; \
	elif ! refusal=$$(tests/systemd/boot.sh 2>&1); then \
		echo "skipped: this machine refuses the container:" $$refusal; \
	else \
		scripts/setup.sh build python test roots systemd && $(SUBMAKE) --silent deb && \
		$(SUBMAKE) --silent run-systemd; \
	fi

run-systemd: PACKAGE = $(BUILD)/lpsd_$(VERSION)_$(shell dpkg --print-architecture).deb
run-systemd: $(PYTHON_PACKAGE) $(VENV_READY) $(RELEASE_PACKAGE) $(BUILD)/systemd/client
	@scripts/debian-root.sh $(GUEST_SUITE) $(DEBIAN_ROOTS)/$(GUEST_SUITE)
	@tests/systemd/prepare.sh $(DEBIAN_ROOTS)/$(GUEST_SUITE) $(GUEST_ROOT) $(PACKAGE) $(RELEASE_PACKAGE)
	@GUEST_ROOT=$(GUEST_ROOT) PACKAGE=$(PACKAGE) RELEASE_PACKAGE=$(RELEASE_PACKAGE) \
		CLIENT=$(BUILD)/systemd/client $(VENV_PYTHON) -m pytest tests/systemd $(PYTEST_FLAGS)
