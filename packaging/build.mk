# Installation, and the Debian package.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
MANDIR ?= $(PREFIX)/share/man
UNITDIR ?= $(PREFIX)/lib/systemd/system
ZSHDIR ?= $(PREFIX)/share/zsh/site-functions

SOVERSION := $(LIBLPSD_SONAME:liblpsd.so.%=%)
INSTALL_ENV = $(foreach name,OUT VERSION SOVERSION GRAMMAR_ENGINE DESTDIR PREFIX BINDIR LIBDIR \
	INCLUDEDIR MANDIR UNITDIR ZSHDIR,$(name)='$($(name))')

.PHONY: install uninstall deb
install: all ## install under DESTDIR and PREFIX (default /usr/local)
	@$(INSTALL_ENV) packaging/install.sh install

uninstall: ## remove what `make install` installed
	@$(INSTALL_ENV) packaging/install.sh uninstall

deb: ## build a Debian package, with the grammar engine, in the build folder
	@scripts/setup.sh build python deb
	+@$(SUBMAKE) --silent all engine
	@rm -rf $(BUILD)/deb
	+@$(SUBMAKE) --silent install DESTDIR=$(BUILD)/deb PREFIX=/usr UNITDIR=/lib/systemd/system \
		LIBDIR=/usr/lib/$$(dpkg-architecture -qDEB_HOST_MULTIARCH) \
		ZSHDIR=/usr/share/zsh/vendor-completions
	@$(INSTALL_ENV) packaging/debian/build.sh $(BUILD)/deb $(BUILD)
