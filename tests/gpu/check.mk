# gpu-check, and the rig that it shares with the GPU's benchmark.

GPU_CHECK := $(OUT)/tests/gpu-check
GPU_CHECK_SOURCES := $(wildcard tests/gpu/*.c)
GPU_RIG := $(call objects,$(addprefix tests/gpu/,rig.c twin.c model.c settings.c) $(ROUNDS_SOURCES)) \
	$(OUT)/obj/tests/gpu/support.o
TIDY_SKIP += $(if $(CUDA_INCLUDE),,$(GPU_CHECK_SOURCES))

$(call objects,$(GPU_CHECK_SOURCES)): OBJECT_FLAGS += $(CUDA_FLAGS)

# The programs start bin/lpsd of the folder that they run in: $(OUT), or the bundle.
$(OUT)/obj/tests/gpu/support.o: tests/support/support.c $(FLAGS_STAMP)
	@mkdir -p $(@D)
	$(COMPILE) -DLPSD_OUT='"."' -c $< -o $@

$(GPU_CHECK): $(call objects,$(GPU_CHECK_SOURCES)) $(GPU_RIG) $(LIBLPSD_STATIC)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LIBLPSD_LIBS)
