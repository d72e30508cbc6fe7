# The CUDA back end. Its host code needs cuda.h, and its kernel nvcc. Without the first, or without
# the second on a real GPU, opening a GPU fails with the reason. `make NVCC=` skips the kernel.

CUDA_HOME ?= $(or $(patsubst %/bin/nvcc,%,$(realpath $(shell command -v nvcc))),/usr/local/cuda)
NVCC ?= $(or $(shell command -v nvcc),$(wildcard $(CUDA_HOME)/bin/nvcc))

# The folder of a cuda.h of CUDA 12 or later, if there is one.
CUDA_HEADERS := $(wildcard $(addsuffix /include/cuda.h,$(CUDA_HOME) $(CUDA_HOME)/targets/* /usr/local/cuda /usr))
CUDA_INCLUDE := $(patsubst %/cuda.h,%,$(firstword $(if $(CUDA_HEADERS), \
	$(shell grep -lE 'define CUDA_VERSION (1[2-9]|[2-9][0-9])[0-9]{3}$$' $(CUDA_HEADERS)))))
CUDA_FLAGS := $(addprefix -isystem ,$(filter-out /usr/include,$(CUDA_INCLUDE)))

CUDA_ABSENT := kernels/cuda/host/absent.c
CUDA_PRESENT := $(filter-out $(CUDA_ABSENT),$(wildcard kernels/cuda/host/*.c))
CUDA_OBJECTS := $(call objects,$(if $(CUDA_INCLUDE),$(CUDA_PRESENT),$(CUDA_ABSENT)))
TIDY_SKIP += $(if $(CUDA_INCLUDE),,$(CUDA_PRESENT))
KERNELS_OBJECTS += $(CUDA_OBJECTS)
KERNELS_LIBS += -ldl
$(CUDA_OBJECTS): OBJECT_FLAGS += $(CUDA_FLAGS)

# ---- The fatbin, which every VARIANT shares ----

CUDA_OUT := $(BUILD)/cuda
CUDA_KERNEL := kernels/cuda/device/kernel.cu
CUDA_IMAGE := $(and $(NVCC),$(CUDA_INCLUDE),$(CUDA_OUT)/kernel.fatbin)

# Machine code for those of CUDA_ARCHS that this nvcc knows; sm_80's serves sm_86 and sm_89 too.
# Other GPUs compile the PTX, and sm_90's is there so that later ones keep clusters.
CUDA_ARCHS ?= 80 90 100 120
CUDA_PTX_ARCHS ?= 75 90
NVCC_FLAGS := -std=c++17 -O3 -I. -Iinclude -fmad=false $(NVCCFLAGS)

ifneq ($(CUDA_IMAGE),)
CUDA_KNOWN := $(filter $(patsubst sm_%,%,$(shell $(NVCC) --list-gpu-code)),$(CUDA_ARCHS))
CUDA_CUBINS := $(CUDA_KNOWN:%=$(CUDA_OUT)/sm_%.cubin)
CUDA_PTX := $(CUDA_PTX_ARCHS:%=$(CUDA_OUT)/compute_%.ptx)
CUDA_SOURCES := $(CUDA_KERNEL) $(wildcard kernels/cuda/device/*.cuh kernels/*.h core/batch/*.h \
	core/batch/*.def) kernels/cuda/plan.h kernels/cuda/plan_fast.h \
	core/base/portable.h include/lpsd_batch.h
FATBINARY ?= $(dir $(realpath $(shell command -v $(NVCC))))fatbinary

# The first recipe that expands this prints it, and empties it for the rest. setup.py looks for it.
CUDA_NOTICE = $(info Compiling the CUDA kernels for $(CUDA_KNOWN:%=sm_%), which takes minutes. \
	Set NVCC= (empty) to skip them, or CUDA_ARCHS=90 for fewer GPUs.)$(eval CUDA_NOTICE :=)

$(CUDA_OUT)/compute_%.ptx: $(CUDA_SOURCES)
	$(CUDA_NOTICE)
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_FLAGS) -ptx -arch=compute_$* $< -o $@

# The source changes only at sm_80 and sm_90, so three PTX files serve every cubin. A cubin's log
# holds ptxas's count of registers and spills.
$(filter $(CUDA_OUT)/sm_7%,$(CUDA_CUBINS)): $(CUDA_OUT)/compute_75.ptx
$(filter $(CUDA_OUT)/sm_8%,$(CUDA_CUBINS)): $(CUDA_OUT)/compute_80.ptx
$(filter-out $(CUDA_OUT)/sm_7% $(CUDA_OUT)/sm_8%,$(CUDA_CUBINS)): $(CUDA_OUT)/compute_90.ptx
$(CUDA_CUBINS): $(CUDA_OUT)/sm_%.cubin:
	$(CUDA_NOTICE)
	$(NVCC) -fmad=false -Xptxas -v -cubin -arch=sm_$* $< -o $@ 2> $(@:.cubin=.log) || \
		{ cat $(@:.cubin=.log); exit 1; }

# The stamp's name lists the GPUs, since choosing fewer makes no cubin newer.
CUDA_ARCHS_STAMP := $(CUDA_OUT)/archs$(subst $() ,,$(addprefix -,$(CUDA_KNOWN) $(CUDA_PTX_ARCHS))).stamp
$(CUDA_ARCHS_STAMP):
	@mkdir -p $(@D) && rm -f $(@D)/archs*.stamp && touch $@

$(CUDA_IMAGE): $(CUDA_CUBINS) $(CUDA_PTX) $(CUDA_ARCHS_STAMP)
	cat $(CUDA_CUBINS:.cubin=.log) /dev/null > $(CUDA_OUT)/ptxas.log
	$(FATBINARY) --create=$@ -64 --compress-all \
		$(foreach sm,$(CUDA_KNOWN),--image3=kind=elf,sm=$(sm),file=$(CUDA_OUT)/sm_$(sm).cubin) \
		$(foreach sm,$(CUDA_PTX_ARCHS),--image3=kind=ptx,sm=$(sm),file=$(CUDA_OUT)/compute_$(sm).ptx)

$(call objects,kernels/cuda/host/image.c): $(CUDA_IMAGE)
$(call objects,kernels/cuda/host/image.c): OBJECT_FLAGS += -DIMAGE_FILE='"$(CUDA_IMAGE)"'
endif

# The stamp's name says what was found, so that installing or dropping the toolkit builds anew.
CUDA_STAMP := $(OUT)/obj/cuda$(if $(CUDA_INCLUDE),-header)$(if $(CUDA_IMAGE),-image).stamp
$(call objects,kernels/cuda/host/image.c $(CUDA_ABSENT)): $(CUDA_STAMP)
$(CUDA_STAMP):
	@mkdir -p $(@D) && rm -f $(@D)/cuda*.stamp && touch $@
