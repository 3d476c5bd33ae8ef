# The store's tests load this module, which has the stores and nothing else.

STORE_PROBE = $(OUT)/t/store/probe.so

TEST_ENV += TEST_A2A_STORE_PROBE='$(call absolute,$(STORE_PROBE))'

.PHONY: store-probe test-store bench-store bench-lists

test-scenario: store-probe

store-probe: module
	@$(MAKE) -s $(PARALLEL) $(STORE_PROBE)

$(STORE_PROBE): $(patsubst %.c,$(OUT)/%.o,$(wildcard t/store/probe*.c)) \
    $(filter $(OUT)/src/store/% $(OUT)/src/base/%,$(OBJECTS))
	$(Q)$(LINK) -Wl,--gc-sections -o $@ $^ $(LIBS)

# "make test" runs these tests too.
test-store: store-probe test-tools
	@$(TEST_ENV) $(PYTHON) -m pytest -q $(or $(T), \
	    t/scenario/test_store_contract.py t/scenario/test_store_memory.py \
	    t/scenario/test_store_takeover.py)

bench-store: store-probe python-tools
	@$(TEST_ENV) PYTHONPATH=t/scenario $(PYTHON) t/store/bench.py

bench-lists: module test-tools
	@$(TEST_ENV) PYTHONPATH=t/scenario $(PYTHON) t/store/bench_lists.py
