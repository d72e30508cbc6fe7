# Runs the suites that tests/*/build.mk declare.

# Programs that `make test` builds ahead on every core: plain, and under ASan and UBSan.
TEST_PROGRAMS +=
ASAN_PROGRAMS +=

# These suites only compute, so they run beside the others, which often wait. All that they need
# must be in the two lists above, or two makes would build it at once.
BESIDE_TESTS := test-kernels test-cuda-kernel test-cuda-host

# Older builds of TSan fail where addresses are very random, so turn that off where it is allowed.
RUN_TSAN = TSAN_OPTIONS=halt_on_error=1 $$(setarch -R echo setarch -R 2>/dev/null)

# $(eval $(call criterion_suite,NAME,INPUTS,LIBS,NEEDS)) links the objects and archives in INPUTS
# into $(OUT)/tests/NAME. NEEDS are the files that the tests use as they run, such as the daemon.
#   run-NAME   runs it in this VARIANT; FILTER='suite/test*' chooses tests
#   test-NAME  runs it plain and under ASan and UBSan, and is part of `make test`
define criterion_suite
$$(OUT)/tests/$(1): $(2) $$(call objects,tests/criterion_runner.c)
	@mkdir -p $$(@D)
	$$(LINK) -o $$@ $$(filter-out %.a,$$^) $$(filter %.a,$$^) $(3) -lcriterion

.PHONY: run-$(1) test-$(1)
run-$(1): $$(OUT)/tests/$(1) $(4)
	@scripts/run-criterion.sh $$< $$(if $$(FILTER),--filter '$$(FILTER)')

test-$(1): run-$(1)
	@$$(MAKE) --no-print-directory VARIANT=asan run-$(1)

TESTS += test-$(1)
TEST_PROGRAMS += $$(OUT)/tests/$(1) $(4)
ASAN_PROGRAMS += $$(OUT)/tests/$(1) $(4)
endef

.PHONY: test test-slow test-programs asan-programs
test: ## install what is missing, and run the quick suites
	@scripts/setup.sh build python test
	@echo "Building the programs and their tests"
	+@$(SUBMAKE) --silent all test-programs
	+@$(SUBMAKE) --silent VARIANT=asan asan-programs
	+@SUITE_MAKE='$(SUBMAKE) --silent' scripts/run-suites.sh \
		$(filter-out $(BESIDE_TESTS),$(TESTS)) --beside $(filter $(BESIDE_TESTS),$(TESTS))

test-slow: peers-env ## run the suites that need real models, peers, packages or an emulator
	@scripts/setup.sh build python test slow deb
	+@$(SUBMAKE) --silent all
	+@SUITE_MAKE='$(SUBMAKE) --silent' scripts/run-suites.sh $(SLOW_TESTS)

# The lists are complete only once every build.mk has been read.
.SECONDEXPANSION:
test-programs: $$(TEST_PROGRAMS)
asan-programs: $$(ASAN_PROGRAMS)
