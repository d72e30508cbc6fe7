# The Python package. $(OUT)/python holds it as links to the sources and to this variant's programs,
# so a change to Python code needs no rebuild.

PYTHON ?= python3
VENV := $(BUILD)/venv
PYTHON_STAGE := $(OUT)/python/lpsd
PYTHON_SOURCES := $(wildcard clients/python/lpsd/*.py clients/python/lpsd/*.pyi) \
	clients/python/lpsd/py.typed $(patsubst %/__init__.py,%,$(wildcard clients/python/lpsd/*/__init__.py))
PYTHON_OBJECTS := $(call objects,$(wildcard clients/python/native/*.c))
PYTHON_EXTENSION := $(PYTHON_STAGE)/_native.abi3.so
PYTHON_PROGRAMS := $(filter $(OUT)/bin/lpsd $(OUT)/bin/lpsctl $(GRAMMAR_WORKER),$(ALL))

# A suite that uses the package depends on $(PYTHON_PACKAGE), and runs one of the commands below:
# the venv's interpreter or the peers' (with torch), on this variant's package.
PYTHON_PACKAGE := $(PYTHON_STAGE)/.linked $(PYTHON_EXTENSION) $(PYTHON_PROGRAMS)
PYTHON_ENV_asan = LD_PRELOAD=$(shell $(CC) -print-file-name=libasan.so) PYTHONMALLOC=malloc \
	ASAN_OPTIONS=detect_leaks=0:abort_on_error=1
PYTHON_ENV = PYTHONPATH='$(abspath $(OUT)/python)' $(PYTHON_ENV_$(VARIANT))
VENV_PYTHON = $(PYTHON_ENV) $(VENV)/bin/python
PEERS_PYTHON = $(PYTHON_ENV) $(PEERS_ENV)/bin/python
VENV_READY := $(VENV)/.installed

# This file names the builder's headers, and changes only when they do, so that the objects follow.
PYTHON_HEADERS := $(OUT)/gen/python-headers
$(PYTHON_HEADERS): python-headers
	@mkdir -p $(@D)
	@folder=$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))') && \
		{ grep -qsxF "$$folder" $@ || echo "$$folder" > $@; }

$(PYTHON_OBJECTS): $(PYTHON_HEADERS)
$(PYTHON_OBJECTS): OBJECT_FLAGS = -fvisibility=hidden -isystem '$(file <$(PYTHON_HEADERS))'

$(PYTHON_EXTENSION): $(PYTHON_OBJECTS) $(CORE) | $(LIBLPSD)
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $^ -Wl,--exclude-libs,ALL -L$(OUT)/lib -llpsd -Wl,-rpath,'$$ORIGIN/lib'

$(PYTHON_STAGE)/.linked: clients/python/lpsd
	@mkdir -p $(@D)
	find $(@D) -type l -delete
	ln -sr $(PYTHON_SOURCES) $(@D)
	ln -s ../../bin ../../lib ../../libexec $(@D)
	@touch $@

$(VENV_READY): clients/python/requirements.txt
	@echo "Installing with pip into $(VENV):" $$(grep -v '^#' $<)
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r $<
	for site in $(VENV)/lib/python*/site-packages; do echo ../../../../python > $$site/lpsd.pth; done
	ln -sf ../../bin/lpsd ../../bin/lpsctl $(VENV)/bin
	@touch $@

.PHONY: python python-headers python-payload wheel dist
python: $(PYTHON_PACKAGE) $(VENV_READY) ## make build/venv, with the Python package and test tools

# What setup.py adds to the package's sources, in the folder PAYLOAD.
python-payload: $(PYTHON_EXTENSION) $(PYTHON_PROGRAMS)
	install -sD $(PYTHON_EXTENSION) -t $(PAYLOAD)
	install -sD $(LIBLPSD) $(PAYLOAD)/lib/$(LIBLPSD_SONAME)
	for program in $(PYTHON_PROGRAMS:$(OUT)/%=%); do \
		install -sD $(OUT)/$$program $(PAYLOAD)/$$program || exit; done
	$(if $(WITH_LICENCES),clients/python/licences.sh $(PAYLOAD)/licences $^ $(LIBLPSD) \
		$(wildcard $(shell $(LINK) -print-file-name=libprotobuf-nanopb.a)))

DIST := $(BUILD)/dist
DIST_ENV := $(BUILD)/dist-env
DIST_TOOLS := build auditwheel patchelf
$(DIST_ENV)/installed:
	@echo "Installing with pip into $(@D): $(DIST_TOOLS)"
	@$(PYTHON) -m venv $(@D)
	@$(@D)/bin/pip install --quiet --disable-pip-version-check $(DIST_TOOLS)
	@touch $@

# $(call python_build,FLAGS) runs `python -m build`, and leaves nothing among the sources.
python_build = $(DIST_ENV)/bin/python -m build --quiet $(1) clients/python && \
	rm -rf clients/python/lpsd.egg-info

# auditwheel copies the shared libraries into the wheel, so its target needs only the C library.
wheel: $(PYTHON_PACKAGE) $(DIST_ENV)/installed ## build a manylinux wheel in build/dist
	@rm -rf $(DIST)/*.whl $(BUILD)/setuptools
	+@WITH_LICENCES=1 $(call python_build,--wheel --outdir $(BUILD)/setuptools/wheel)
	@PATH="$(abspath $(DIST_ENV))/bin:$$PATH" auditwheel repair --wheel-dir $(DIST) \
		$(BUILD)/setuptools/wheel/*.whl

dist: ## install what is missing, and build the wheel and an sdist in build/dist
	@scripts/setup.sh build python
	@rm -rf $(DIST)
	+@$(SUBMAKE) --silent wheel
	@$(call python_build,--sdist --outdir $(DIST))
	@printf 'Built %s\n' $(DIST)/*
