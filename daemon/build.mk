# The daemon. All but its main() is an archive, which tests and fuzzers link too.

DAEMON := $(OUT)/obj/libdaemon.a
DAEMON_LIBS := $(UV_LIBS) $(CJSON_LIBS) $(PROTO_LIBS) $(KERNELS_LIBS)
DAEMON_SOURCES := $(filter-out daemon/main.c,$(wildcard daemon/*.c daemon/scheduler/*.c))
ALL += $(OUT)/bin/lpsd

$(DAEMON): $(call objects,$(DAEMON_SOURCES))
	rm -f $@
	$(AR) rcs $@ $^

$(OUT)/bin/lpsd: $(call objects,daemon/main.c) $(DAEMON) $(PROTO) $(KERNELS) $(GRAMMAR) $(CORE)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(DAEMON_LIBS)
