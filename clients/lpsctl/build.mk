# lpsctl holds its own copy of the library, so it runs wherever it is put.

LPSCTL := $(OUT)/bin/lpsctl
# All of it but main, for tests, fuzzers and benchmarks.
LPSCTL_ARCHIVE := $(OUT)/obj/liblpsctl.a $(LIBLPSD_STATIC)
LPSCTL_LIBS := $(CJSON_LIBS) $(EVENT_LIBS) $(LIBLPSD_LIBS)

ALL += $(LPSCTL)

LPSCTL_SOURCES := $(filter-out %/main.c,$(wildcard clients/lpsctl/*.c clients/lpsctl/*/*.c))
$(OUT)/obj/liblpsctl.a: $(call objects,$(LPSCTL_SOURCES))
	rm -f $@
	$(AR) rcs $@ $^

$(LPSCTL): $(call objects,clients/lpsctl/main.c) $(LPSCTL_ARCHIVE)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LPSCTL_LIBS)
