# make test-fuzz                        a few seeded runs of each target
# make fuzz [T=sse] [FUZZ_SECONDS=600]  long runs, on a corpus that is kept

FUZZ_SECONDS ?= 600

FUZZ_TARGETS = $(or $(T),$(shell sed -n 's/^ *FUZZ(\(.*\))/\1/p' t/fuzz/*.c))
FUZZER = $(OUT)/t/fuzz/fuzz.so

# The fuzzer has its own build, so once is enough.
SUITES += $(if $(filter asan,$(VARIANT)),test-fuzz)

.PHONY: fuzz test-fuzz fuzzer

test-fuzz:
	@rm -rf $(BUILD)/fuzz/quick
	@$(MAKE) fuzzer VARIANT=fuzz FUZZ_DIR=quick FUZZ_OPTIONS='-seed=1 -runs=2000'

fuzz:
	@$(MAKE) fuzzer VARIANT=fuzz FUZZ_DIR=long \
	    FUZZ_OPTIONS=-max_total_time=$(FUZZ_SECONDS)

fuzzer: $(OWN_NGINX)
	@$(MAKE) -s $(PARALLEL) $(FUZZER) $(FUZZER:.so=.dict)
	@$(MAKE) -s -k $(PARALLEL) --output-sync $(FUZZ_TARGETS:%=fuzz-target/%)

fuzz-target/%:
	@$(TEST_ENV) t/fuzz/run.sh $(FUZZER) $(OUT)/$(FUZZ_DIR) $* $(FUZZ_OPTIONS)

$(FUZZER): $(patsubst %.c,$(OUT)/%.o,$(wildcard t/fuzz/*.c) t/unit/unit.c) \
    $(OUT)/module.a
	$(Q)$(LINK) -Wl,--gc-sections,-z,start-stop-gc -o $@ $^ $(LIBS) \
	    -Wl,--wrap=ngx_http_a2a_guard_target -l:libstdc++.so.6 -lm \
	    $$(clang -print-file-name=libclang_rt.fuzzer_no_main-$$(uname -m).a)

# The words that the parsers look for.
$(FUZZER:.so=.dict): $(wildcard src/wire/*.c) \
    $(patsubst %,src/route/ngx_http_a2a_%.c,answer anthropic openai)
	@mkdir -p $(@D)
	$(Q)grep -Eoh '"[A-Za-z0-9_./:-]{2,40}"' $^ | sort -u > $@
