# The test suites.  Each test-* target runs on the current VARIANT, and takes
# T= to choose its tests:
#
#   make test-unit T=json
#   make test-prove T=t/errors.t
#   make test-scenario T='t/scenario/test_stream.py -k redis' VARIANT=asan

SANITIZED = $(filter asan fuzz,$(VARIANT))

# Test::Nginx splits these at spaces, so a checkout whose path has any is
# reached through the link that /proc keeps to make's working directory.
HERE := $(if $(word 2,$(CURDIR)),/proc/$(shell echo $$PPID)/cwd,$(CURDIR))
absolute = $(if $(filter /%,$(1)),$(1),$(HERE)/$(1))

TEST_ENV = ASAN_NGINX='$(NGINX_BINARY)' \
    TEST_NGINX_BINARY='$(if $(SANITIZED),$(HERE)/tools/asan-nginx.sh,$(NGINX_BINARY))' \
    TEST_NGINX_LOAD_MODULES='$(call absolute,$(MODULE))' \
    $(if $(filter fuzz,$(VARIANT)),ASAN_RUNTIME=$(CLANG_ASAN))

CLANG_ASAN = $$(clang -print-file-name=libclang_rt.asan-$$(uname -m).so)

# Scenarios mostly wait, so there are more of them at once than cores.
JOBS ?= $(if $(T),0,4)

UNIT_NAMES = $(or $(T),$(patsubst t/unit/test_%.c,%,$(wildcard t/unit/test_*.c)))
UNIT_TESTS = $(UNIT_NAMES:%=$(OUT)/t/unit/test_%.so)

.PHONY: test suites test-unit test-prove test-scenario test-tools coverage

test:
	@$(MAKE) suites
	@$(MAKE) suites VARIANT=asan

# Other makefiles add their suites to this list, and their tools to test-tools.
SUITES += test-unit test-prove test-scenario

suites:
	@for suite in $(SUITES); do \
	    echo "== $$suite ($(VARIANT))"; $(MAKE) $$suite || exit 1; \
	done

test-tools: python-tools
	@$(PACKAGES) redis-server curl openssl promtool:prometheus \
	    chromium:chromium node:nodejs npm:npm

test-unit: $(OWN_NGINX)
	@$(PACKAGES) perl
	@$(MAKE) -s $(PARALLEL) $(UNIT_TESTS)
	@$(TEST_ENV) prove --exec t/unit/run.sh $(UNIT_TESTS)

test-prove: module
	@$(PACKAGES) perl libtest-base-perl redis-server
	@for store in memory redis; do \
	    echo "store: $$store"; \
	    $(TEST_ENV) TEST_A2A_STORE=$$store prove $(or $(T),t/) || exit 1; \
	done

test-scenario: module test-tools
	@$(TEST_ENV) $(PYTHON) -m pytest -q -n $(JOBS) --dist loadfile $(T)

# From an archive, the linker takes only the files that a test needs.
$(OUT)/module.a: $(OBJECTS) $(OUT)/link.settings
	$(Q)rm -f $@ && $(AR) rcs $@ $(OBJECTS)

$(OUT)/t/%.so: $(OUT)/t/%.o $(OUT)/t/unit/unit.o $(OUT)/module.a
	$(Q)$(LINK) -Wl,--gc-sections -o $@ $^ $(LIBS) $(TEST_LIBS)

.PRECIOUS: $(OUT)/t/%.o $(OUT)/%.o

-include $(wildcard $(OUT)/t/*/*.d)

coverage:
	@$(PACKAGES) gcovr
	@[ ! -d $(BUILD)/coverage ] || find $(BUILD)/coverage -name '*.gcda' -delete
	@$(MAKE) suites VARIANT=coverage
	@mkdir -p $(BUILD)/coverage/html
	gcovr --filter src/ --filter $(NAME).c --fail-under-line 90 --txt \
	    --html-details $(BUILD)/coverage/html/index.html $(BUILD)/coverage
