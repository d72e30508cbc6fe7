# What every other part builds on: plain utilities, and the description and checks of a batch.

CORE := $(OUT)/obj/libcore.a
CORE_OBJECTS := $(call objects,$(wildcard core/*/*.c))

$(CORE): $(CORE_OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^
