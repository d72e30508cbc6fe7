# liblpsd. Programs of this tree can link it statically, with $(LIBLPSD_STATIC) $(LIBLPSD_LIBS).

LIBLPSD := $(OUT)/lib/liblpsd.so
LIBLPSD_SONAME := liblpsd.so.0
LIBLPSD_HEADERS := include/lpsd.h include/lpsd_batch.h
LIBLPSD_OBJECTS := $(call objects,$(wildcard clients/lib/*.c clients/lib/*/*.c))
LIBLPSD_STATIC := $(OUT)/obj/libclient.a $(PROTO) $(KERNELS) $(GRAMMAR) $(CORE)
LIBLPSD_LIBS := $(PROTO_LIBS) $(KERNELS_LIBS)

# $(call liblpsd_pc,PREFIX,LIBDIR,INCLUDEDIR) is a command that prints lpsd.pc.
liblpsd_pc = sed -e 's|@PREFIX@|$(1)|' -e 's|@LIBDIR@|$(2)|' -e 's|@INCLUDEDIR@|$(3)|' \
	-e 's|@VERSION@|$(VERSION)|' clients/lib/lpsd.pc.in

# Like an installed copy, so that PKG_CONFIG_PATH=build/lib/pkgconfig builds a program.
LIBLPSD_SDK := $(OUT)/lib/pkgconfig/lpsd.pc $(addprefix $(OUT)/include/,$(notdir $(LIBLPSD_HEADERS)))

ALL += $(LIBLPSD) $(LIBLPSD_SDK)

$(OUT)/obj/libclient.a: $(LIBLPSD_OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^

# nodelete: the library's threads may outlive a dlclose.
$(LIBLPSD).$(VERSION): $(LIBLPSD_OBJECTS) $(PROTO) $(KERNELS) $(GRAMMAR) $(CORE) clients/lib/lpsd.map
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ -Wl,-soname,$(LIBLPSD_SONAME) -Wl,--version-script,clients/lib/lpsd.map \
		$(if $(VARIANT),,-z defs) -z nodelete -Wl,--as-needed $(filter-out %.map,$^) $(LIBLPSD_LIBS)

$(LIBLPSD): $(LIBLPSD).$(VERSION)
	ln -sf $(<F) $(@D)/$(LIBLPSD_SONAME)
	ln -sf $(LIBLPSD_SONAME) $@

$(OUT)/lib/pkgconfig/lpsd.pc: clients/lib/lpsd.pc.in Makefile
	@mkdir -p $(@D)
	$(call liblpsd_pc,$${pcfiledir}/../..,$${prefix}/lib,$${prefix}/include) > $@

$(filter %.h,$(LIBLPSD_SDK)) &: $(LIBLPSD_HEADERS)
	@mkdir -p $(OUT)/include
	cp $^ $(OUT)/include
