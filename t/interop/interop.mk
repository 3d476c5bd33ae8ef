# The official A2A clients and servers with the module.  T= takes pytest's options.

SUITES += test-interop

.PHONY: test-interop interop-tools

interop-tools: test-tools node-tools
	@tools/install-tools.sh a2a-python-0.3 t/interop/python-0.3.txt
	@tools/install-tools.sh a2a-python-1 t/interop/python-1.txt
	@tools/install-tools.sh a2a-js t/interop/package-lock.json

# "-p conftest" brings in the fixtures of t/scenario.
test-interop: module interop-tools
	@$(TEST_ENV) $(PYTHON) -m pytest -q -p conftest t/interop $(T)
