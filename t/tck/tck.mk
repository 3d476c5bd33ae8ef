# An agent for the official A2A TCK; docs/protocol.md says how to run that.

TCK_PORT ?= 9999

.PHONY: tck-server

tck-server: module
	@$(PACKAGES) python3
	@$(TEST_ENV) exec python3 t/tck/server.py $(BUILD)/tck $(TCK_PORT)
