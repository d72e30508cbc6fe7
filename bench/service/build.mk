# The daemon's benchmark: round trips, paced calls, many clients, fairness, idleness and constraints.

BENCH_SERVICE := $(OUT)/bench/service

$(BENCH_SERVICE): $(call objects,$(wildcard bench/service/*.c) tests/support/support.c) \
		$(LPSCTL_ARCHIVE)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LPSCTL_LIBS)

.PHONY: bench-service
bench-service: $(BENCH_SERVICE) $(OUT)/bin/lpsd $(GRAMMAR_WORKER) $(GRAMMAR_ENGINE) ## time the daemon (ONLY=PART runs one part)
	$(BENCH_SERVICE) $(OUT)/bench/service.json $(ONLY)
