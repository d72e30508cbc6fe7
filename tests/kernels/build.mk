# The CPU kernels: every instruction set against the reference, with those this processor lacks emulated.

TRIAL_OBJECTS := $(call objects,$(addprefix tests/kernels/,trial.c frozen_trial.c trial_rows.c \
	trial_serving.c))
EMULATED_AVX512 := $(OUT)/obj/tests/kernels/passes-emulated.o
KERNEL_CHECKS := $(call objects,tests/kernels/checks.c $(wildcard tests/kernels/reference*.c)) $(TRIAL_OBJECTS) \
	$(if $(filter x86_64,$(MACHINE)),$(EMULATED_AVX512)) $(CPU_OBJECTS) $(CORE_OBJECTS)

$(EMULATED_AVX512): kernels/cpu/passes.c $(FLAGS_STAMP)
	@mkdir -p $(@D)
	$(COMPILE) -DLPSD_ISA_avx512 -include tests/kernels/emulated_avx512.h -Wno-psabi \
		$(PASS_FLAGS) -c $< -o $@

$(eval $(call criterion_suite,kernels,\
	$(call objects,$(wildcard tests/kernels/test_*.c)) $(KERNEL_CHECKS),-lm))

$(OUT)/tests/kernels-standalone: $(call objects,tests/kernels/standalone.c) $(KERNEL_CHECKS)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ -lm

.PHONY: test-kernels-long test-neon
test-kernels-long: $(OUT)/tests/kernels-standalone
	$< $(or $(SEEDS),1500)

test-neon: ## run the kernels' checks for 64-bit Arm under qemu
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/arm64 CC=aarch64-linux-gnu-gcc LDFLAGS=-static \
		GENERATED= $(BUILD)/arm64/tests/kernels-standalone
	qemu-aarch64 $(BUILD)/arm64/tests/kernels-standalone

SLOW_TESTS += test-kernels-long $(if $(filter x86_64,$(MACHINE)),test-neon)
