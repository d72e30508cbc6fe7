$(eval $(call criterion_suite,proto,$(call objects,$(wildcard tests/proto/*.c)) $(PROTO) $(CORE),\
	$(PROTO_LIBS)))
