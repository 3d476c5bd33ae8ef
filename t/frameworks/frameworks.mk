# Agent frameworks against the module.  T= takes pytest's options.  Each has an
# environment of its own, as they need different releases of a2a-sdk.

FRAMEWORKS = adk strands agent-framework

.PHONY: test-frameworks

# "-p conftest" brings in the fixtures of t/scenario; t/interop has the ADK agent.
test-frameworks: module test-tools
	@for name in $(FRAMEWORKS); do \
	    tools/install-tools.sh $$name t/frameworks/$$name.txt || exit 1; \
	done
	@$(TEST_ENV) $(PYTHON) -m pytest -q -p conftest \
	    -o pythonpath='t/scenario t/interop' t/frameworks $(T)
