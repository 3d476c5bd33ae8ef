# The official MCP clients and servers with the module.  T= takes pytest's options.

SUITES += test-mcp

.PHONY: test-mcp mcp-tools

mcp-tools: test-tools
	@tools/install-tools.sh mcp-python-1 t/mcp/python-1.txt
	@tools/install-tools.sh mcp-python-2 t/mcp/python-2.txt
	@tools/install-tools.sh mcp-js t/mcp/package-lock.json

# "-p conftest" brings in the fixtures of t/scenario.
test-mcp: module mcp-tools
	@$(TEST_ENV) $(PYTHON) -m pytest -q -n $(JOBS) --dist loadfile -p conftest \
	    $(if $(filter t/%,$(T)),,t/mcp) $(T)
