# Installation, and the Debian package.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
LIBEXECDIR ?= $(PREFIX)/libexec
SYSCONFDIR ?= /etc
INCLUDEDIR ?= $(PREFIX)/include
MANDIR ?= $(PREFIX)/share/man
UNITDIR ?= $(PREFIX)/lib/systemd/system
ZSHDIR ?= $(PREFIX)/share/zsh/site-functions

# The programs and the library find the grammar worker relative to themselves, so an installed tree
# can be moved. They always try the usual places, so a change of PREFIX alone rebuilds nothing.
USUAL_WORKER_PLACES := ../libexec/lpsd ../../libexec/lpsd
path_to_worker = $(shell realpath -m --relative-to='$(1)' '$(LIBEXECDIR)/lpsd')
WORKER_PLACES := $(filter-out $(USUAL_WORKER_PLACES), \
	$(call path_to_worker,$(BINDIR)) $(call path_to_worker,$(LIBDIR))) $(USUAL_WORKER_PLACES)

FOLDER_FLAGS := -DLPSD_SYSCONFDIR='"$(SYSCONFDIR)"' -DLPSD_WORKER_PLACES='$(WORKER_PLACES:%="%",)'
FOLDER_OBJECTS := $(call objects,daemon/command.c grammar/supervisor/program.c)
$(eval $(call stamp,$(OUT)/obj/folders,FOLDER_FLAGS))
$(FOLDER_OBJECTS): $(OUT)/obj/folders
$(FOLDER_OBJECTS): OBJECT_FLAGS += $(FOLDER_FLAGS)

SOVERSION := $(LIBLPSD_SONAME:liblpsd.so.%=%)
INSTALL_ENV = $(foreach name,OUT VERSION SOVERSION GRAMMAR_ENGINE DESTDIR PREFIX BINDIR LIBDIR \
	LIBEXECDIR SYSCONFDIR INCLUDEDIR MANDIR UNITDIR ZSHDIR,$(name)='$($(name))')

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
