# The CUDA kernel against the CPU, on the harness. Only compiled.sh needs the toolkit.

ROUNDS_SOURCES := tests/cuda/rounds.c tests/cuda/usual.c \
	$(addprefix tests/kernels/,trial.c frozen_trial.c trial_rows.c trial_serving.c)
CUDA_TEST := $(OUT)/tests/cuda-kernel
CUDA_TEST_OUT := $(OUT)/obj/tests/cuda

$(CUDA_TEST): $(OUT)/obj/tests/cuda_host/harness_kernel.o
$(CUDA_TEST)-sm75: $(CUDA_TEST_OUT)/sm75.o
$(CUDA_TEST)-mutant: $(CUDA_TEST_OUT)/mutant.o
$(CUDA_TEST) $(CUDA_TEST)-sm75 $(CUDA_TEST)-mutant: $(CPU_OBJECTS) $(CORE_OBJECTS) \
		$(call objects,tests/cuda/main.c tests/cuda/counts.c $(ROUNDS_SOURCES) $(wildcard kernels/cuda/host/plan*.c) tests/cuda_host/harness.c tests/cuda_host/fiber.c)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ -lm

# The code for GPUs without clusters or warp reductions.
$(CUDA_TEST_OUT)/sm75.o: tests/cuda_host/harness_kernel.cc $(FLAGS_STAMP)
	@mkdir -p $(@D)
	$(HARNESS_COMPILE) -DDEVICE_ARCH=750 -c $< -o $@

# The mutants run only briefly, so they are built for a quick compile.
MUTANT_SOURCES := $(addprefix $(CUDA_TEST_OUT)/mutant/,$(wildcard kernels/cuda/device/*))
$(MUTANT_SOURCES): $(CUDA_TEST_OUT)/mutant/%: % tests/cuda/mutant.sed
	@mkdir -p $(@D)
	sed -f tests/cuda/mutant.sed $< > $@

$(CUDA_TEST_OUT)/mutant.o: tests/cuda/mutant.cc $(MUTANT_SOURCES) $(FLAGS_STAMP)
	$(HARNESS_COMPILE) -iquote $(@D)/mutant -O0 -fno-sanitize=undefined \
		-D__forceinline__=inline -c $< -o $@

TESTS += test-cuda-kernel
SLOW_TESTS += test-cuda-kernel-long
TEST_PROGRAMS += $(CUDA_TEST)
ASAN_PROGRAMS += $(CUDA_TEST) $(CUDA_TEST)-mutant

.PHONY: test-cuda-kernel test-cuda-kernel-long run-cuda-sanitized run-cuda-races
test-cuda-kernel: $(CUDA_TEST) $(CUDA_IMAGE) ## run the CUDA kernel on the CPU, against the CPU's results
	$< agree 100 300
	$< usual 60 200
	$< extremes
	$< counts
	@$(MAKE) --no-print-directory VARIANT=asan run-cuda-sanitized
	tests/cuda/compiled.sh $(if $(CUDA_IMAGE),'$(NVCC)' $(CUDA_PTX) $(CUDA_CUBINS:.cubin=.log))

run-cuda-sanitized: $(CUDA_TEST) $(CUDA_TEST)-mutant
	$< agree 0 100
	$< usual 0 60
	$< changing 0 300
	tests/cuda/mutants.sh asan $<-mutant

test-cuda-kernel-long: $(CUDA_TEST) $(CUDA_TEST)-sm75
	LPSD_HARNESS_SEED=1 $< agree 300 1000
	LPSD_HARNESS_SEED=1 $< usual 200 800
	$<-sm75 agree 1000 1150
	$<-sm75 usual 800 900
	@$(MAKE) --no-print-directory VARIANT=tsan run-cuda-races

# The harness shows ThreadSanitizer each fiber as a thread, ordered only by the kernel's barriers.
run-cuda-races: $(CUDA_TEST) $(CUDA_TEST)-mutant
	$(RUN_TSAN) $< small 0 120
	$(RUN_TSAN) tests/cuda/mutants.sh tsan $<-mutant
