# a2a_jwt with a real OpenID provider.  T= takes pytest's options.

SUITES += test-sso

.PHONY: test-sso

# "-p conftest" brings in the fixtures of t/scenario.
test-sso: module test-tools
	@tools/install-tools.sh oidc t/sso/package-lock.json
	@tools/install-tools.sh mcp-js t/mcp/package-lock.json
	@$(TEST_ENV) $(PYTHON) -m pytest -q -p conftest t/sso $(T)
