# The archive that the daemon and its clients share: messages, transport and shared layouts.

NANOPB ?= nanopb_generator.py

# From 0.4.9 on, nanopb installs its headers in a folder of their own. It has no pkg-config file.
NANOPB_FLAGS := -idirafter /usr/include/nanopb
LPSD_CPPFLAGS += $(NANOPB_FLAGS)

PROTO := $(OUT)/obj/libproto.a
PROTO_LIBS := -lprotobuf-nanopb
PROTO_GENERATED := $(OUT)/gen/lpsd.pb.h $(OUT)/gen/lpsd.pb.c
GENERATED += $(OUT)/gen/lpsd.pb.h

$(PROTO_GENERATED) &: proto/lpsd.proto proto/lpsd.options
	@mkdir -p $(OUT)/gen
	$(NANOPB) -q -I proto -D $(OUT)/gen lpsd.proto

$(OUT)/obj/proto/lpsd.pb.o: $(PROTO_GENERATED) $(FLAGS_STAMP)
	@mkdir -p $(@D)
	$(COMPILE) -c $(OUT)/gen/lpsd.pb.c -o $@

$(PROTO): $(call objects,$(wildcard proto/*.c)) $(OUT)/obj/proto/lpsd.pb.o
	rm -f $@
	$(AR) rcs $@ $^
