# The archive that the daemon and the library share: the CPU and CUDA back ends.

MACHINE := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine 2>/dev/null || true)))
ISAS_x86_64 := avx2 avx512
ISAS_aarch64 := neon
ISA_FLAGS_avx2 := -mavx2 -mfma -mf16c -mbmi -mbmi2 -mpopcnt
ISA_FLAGS_avx512 := $(ISA_FLAGS_avx2) -mavx512f -mavx512bw

# Neither changes a result. They let selects and roundings become single instructions.
PASS_FLAGS := -fno-math-errno -fno-trapping-math

CPU_SOURCES := $(filter-out kernels/cpu/passes.c,$(wildcard kernels/cpu/*.c))
PASS_OBJECTS := $(patsubst %,$(OUT)/obj/kernels/cpu/passes-%.o,scalar $(ISAS_$(MACHINE)))
CPU_OBJECTS := $(call objects,$(CPU_SOURCES)) $(PASS_OBJECTS)

KERNELS := $(OUT)/obj/libkernels.a
KERNELS_OBJECTS += $(CPU_OBJECTS)
KERNELS_LIBS += -lm

$(PASS_OBJECTS): $(OUT)/obj/kernels/cpu/passes-%.o: kernels/cpu/passes.c $(FLAGS_STAMP)
	@mkdir -p $(@D)
	$(COMPILE) -DLPSD_ISA_$* $(ISA_FLAGS_$*) $(PASS_FLAGS) -c $< -o $@

$(KERNELS): $(KERNELS_OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^
