# make bench                   the whole table
# make bench ROWS='send get'   some rows; "make bench ROWS=--help" lists them
# make bench PEERS=1           also the official SDK servers and LiteLLM

.PHONY: bench bench-peers

bench: module python-tools $(if $(PEERS),bench-peers)
	@$(PACKAGES) wrk:wrk redis-server
	@$(TEST_ENV) PYTHONPATH=t/scenario $(PYTHON) t/bench/bench.py \
	    $(if $(PEERS),--peers) $(ROWS)

bench-peers: python-tools
	@$(PACKAGES) node:nodejs npm:npm
	@tools/install-tools.sh bench-js t/bench/peers/package-lock.json
	@tools/install-tools.sh bench-python t/bench/peers/sdk-requirements.txt
	@tools/install-tools.sh bench-litellm t/bench/peers/litellm-requirements.txt
