# The CUDA back end without a GPU: a stand-in driver over the harness. Neither is ever installed.

include tests/cuda_host/harness.mk tests/gpu/check.mk bench/gpu/build.mk

# With STANDIN_ENV in its environment, a program of this VARIANT finds the stand-in as its driver.
# STANDIN is empty where there is no cuda.h to build it with.
STANDIN := $(if $(CUDA_INCLUDE),$(OUT)/tests/standin/libcuda.so.1)
STANDIN_ENV := LD_LIBRARY_PATH='$(abspath $(OUT)/tests/standin)'
STANDIN_SOURCES := $(wildcard tests/cuda_host/driver/*.c)
TIDY_SKIP += $(if $(CUDA_INCLUDE),,$(STANDIN_SOURCES))

$(call objects,$(STANDIN_SOURCES)): OBJECT_FLAGS += $(CUDA_FLAGS)
$(OUT)/tests/standin/libcuda.so.1: $(call objects,$(STANDIN_SOURCES)) $(HARNESS_OBJECTS) \
		$(OUT)/obj/tests/cuda_host/driver/probe.o tests/cuda_host/driver/exports.map
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,-soname,libcuda.so.1 -Wl,--version-script,$(filter %.map,$^) -o $@ \
		$(filter %.o,$^) -lm

CUDA_HOST_NEEDS := $(if $(STANDIN),$(STANDIN) $(GPU_CHECK) $(OUT)/bin/lpsd $(PYTHON_PACKAGE))
TESTS += test-cuda-host
SLOW_TESTS += gpu-rehearsal
ASAN_PROGRAMS += $(CUDA_HOST_NEEDS)

.PHONY: run-cuda-host test-cuda-host gpu-rehearsal
run-cuda-host: $(CUDA_HOST_NEEDS) $(VENV_READY)
ifeq ($(STANDIN),)
	@echo "skipped: the stand-in driver needs cuda.h, from the CUDA toolkit 12 or later"
else
	$(STANDIN_ENV) $(VENV_PYTHON) -m pytest -q tests/cuda_host $(if $(FILTER),-k '$(FILTER)')
endif

test-cuda-host: ## run the CUDA kernel, daemon and client on the CPU, under ASan
	@$(MAKE) --no-print-directory VARIANT=asan run-cuda-host

ifeq ($(CUDA_IMAGE),)
gpu-rehearsal:
	@echo "skipped: the GPU bundle needs nvcc"
else
gpu-rehearsal: gpu-bundle $(STANDIN) peers-env ## run the GPU bundle on the stand-in driver
	$(STANDIN_ENV) PYTHON=$(PEERS_ENV)/bin/python $(GPU_BUNDLE)/run $(BUILD)/gpu-rehearsal.txt
endif
