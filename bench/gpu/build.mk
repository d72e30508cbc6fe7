# gpu-time, and the folder that carries it and gpu-check to a machine with a GPU.

GPU_TIME := $(OUT)/bench/gpu-time
GPU_TIME_SOURCES := $(wildcard bench/gpu/*.c)
GPU_BUNDLE := $(BUILD)/gpu-bundle
GPU_REPORT ?= $(BUILD)/gpu-report.txt
GPU_PROBE := $(CUDA_OUT)/probe.ptx
TIDY_SKIP += $(if $(CUDA_INCLUDE),,$(GPU_TIME_SOURCES))

$(call objects,$(GPU_TIME_SOURCES)): OBJECT_FLAGS += $(CUDA_FLAGS)

$(GPU_TIME): $(call objects,$(GPU_TIME_SOURCES)) $(GPU_RIG) $(LIBLPSD_STATIC)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LIBLPSD_LIBS)

$(GPU_PROBE): tests/gpu/probe.cu tests/gpu/probe.h
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_FLAGS) -ptx -arch=compute_$(firstword $(CUDA_PTX_ARCHS)) $< -o $@

.PHONY: gpu-bundle gpu-check gpu-wheels
gpu-bundle: ## pack the GPU's checks and benchmark into build/gpu-bundle
ifeq ($(CUDA_IMAGE),)
	@echo "make gpu-bundle needs the CUDA toolkit, 12 or later, with nvcc on the PATH" >&2; exit 1
else
	@bench/gpu/pack.sh $(OUT) $(GPU_PROBE) $(GPU_BUNDLE)
gpu-bundle: $(GPU_CHECK) $(GPU_TIME) $(GPU_PROBE) $(OUT)/bin/lpsd $(PYTHON_PACKAGE)
endif

gpu-check: gpu-bundle ## run that bundle on this machine's GPU; writes GPU_REPORT
	WHEELS='$(abspath $(BUILD)/gpu-wheels)' $(GPU_BUNDLE)/run '$(GPU_REPORT)'

# FlashInfer would double the bundle's size, so it travels beside it.
gpu-wheels: ## fetch FlashInfer's wheels into build/gpu-wheels, for the GPU's benchmark
	$(PYTHON) -m pip download --quiet --no-deps --only-binary=:all: --python-version 3.12 \
		--dest $(BUILD)/gpu-wheels flashinfer-python==0.6.16.post4 apache-tvm-ffi
