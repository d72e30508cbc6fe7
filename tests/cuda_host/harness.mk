# The harness with lpsd's kernel in it. It needs no C++ library, so a C link takes it.

HARNESS_SCHEDULER := $(call objects,tests/cuda_host/harness.c tests/cuda_host/fiber.c)
HARNESS_OBJECTS := $(HARNESS_SCHEDULER) $(OUT)/obj/tests/cuda_host/harness_kernel.o

# See sanitizers.h. A shadow stack would refuse the fibers' returns.
$(HARNESS_SCHEDULER): OBJECT_FLAGS += -O2 -fno-sanitize=all -fcf-protection=none

HARNESS_COMPILE = $(CXX) -std=c++17 $(LPSD_CPPFLAGS) $(CPPFLAGS) -Wall -Wextra -Wshadow $(WERROR) \
	$(CFLAGS) $(SANITIZE) $(EXACT) -g1 -fno-strict-aliasing -fno-exceptions -fno-rtti -fPIC -MMD -MP

$(OUT)/obj/tests/cuda_host/%.o: tests/cuda_host/%.cc $(FLAGS_STAMP)
	@mkdir -p $(@D)
	$(HARNESS_COMPILE) -c $< -o $@
