# The daemon, driven through its socket by clients that need not keep the rules.

DAEMON_TEST_SUPPORT := $(call objects,tests/daemon/peer.c tests/support/support.c)
DAEMON_TEST_ARCHIVES := $(DAEMON) $(PROTO) $(KERNELS) $(GRAMMAR) $(CORE)

$(eval $(call criterion_suite,daemon,\
	$(call objects,tests/daemon/fixture.c $(wildcard tests/daemon/test_*.c)) \
	$(DAEMON_TEST_SUPPORT) $(DAEMON_TEST_ARCHIVES),$(DAEMON_LIBS),$(OUT)/bin/lpsd))

$(OUT)/tests/daemon-threads: $(call objects,tests/daemon/threads.c) $(DAEMON_TEST_SUPPORT) \
		$(DAEMON_TEST_ARCHIVES)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(DAEMON_LIBS)

.PHONY: run-daemon-threads test-daemon-threads test-protocol
run-daemon-threads: $(OUT)/tests/daemon-threads $(OUT)/bin/lpsd
	$(RUN_TSAN) $<

test-daemon-threads:
	@$(MAKE) --no-print-directory VARIANT=tsan run-daemon-threads

$(OUT)/gen/lpsd_pb2.py: proto/lpsd.proto
	@mkdir -p $(@D)
	protoc -I proto --python_out=$(@D) $<

test-protocol: $(OUT)/gen/lpsd_pb2.py $(PYTHON_PACKAGE) $(VENV_READY) $(GRAMMAR_ENGINE)
	$(VENV_PYTHON) -m pytest -o pythonpath='python "$(abspath $(OUT)/gen)"' tests/daemon

TESTS += test-daemon-threads test-protocol
