# A build of the module whose allocations a test can make fail.
#
#   make faults    fail every allocation of every flow, under ASan

FAULTY_MODULE = $(OUT)/t/faults/module.so

TEST_ENV += TEST_A2A_FAULTY_MODULE='$(call absolute,$(FAULTY_MODULE))'

.PHONY: faults faulty-module

test-scenario: faulty-module

faulty-module: module
	@$(MAKE) -s $(PARALLEL) $(FAULTY_MODULE)

$(FAULTY_MODULE): $(OBJECTS) $(OUT)/modules.o $(OUT)/t/faults/faults.o \
    $(if $(filter asan,$(VARIANT)),$(OUT)/tools/asan/leak_check.o)
	$(Q)$(LINK) -o $@ $^ $(LIBS) \
	    $$(sed -n 's/^WRAP(\([a-z_]*\),.*/-Wl,--wrap=\1/p' t/faults/faults.c)

faults:
	@TEST_A2A_LONG=1 $(MAKE) test-scenario VARIANT=asan \
	    T='t/scenario/test_allocations.py t/scenario/test_jwt_faults.py \
	       -s --timeout=3600 $(T)'
	@TEST_A2A_LONG=1 $(MAKE) test-mcp VARIANT=asan \
	    T='$(wildcard t/mcp/*_faults.py) -s --timeout=3600 $(T)'
