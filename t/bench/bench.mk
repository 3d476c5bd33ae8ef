# make bench                   the whole table
# make bench ROWS='send get'   some rows; "make bench ROWS=--help" lists them
# make bench PEERS=1           also the official SDKs' servers and LiteLLM
# make bench ROWS='rust go'    two of those; only they are installed
#
# make bench ROWS='worst --shapes'          the figures of every 1 MB request
# make bench ROWS='worst --shapes 1e308'    those whose names match a pattern
# make bench ROWS='--markdown --chart docs/performance.svg'
#                                           the table and chart for the docs
#
# To see where a worker's time goes in a send or relay row, chunk, tools or
# worst:
#
# make bench ROWS='send-32k --profile'       the top symbols, by perf
# make bench ROWS='send-32k --instructions'  instructions per request outside
#                                            the kernel, by callgrind; other
#                                            load on the machine hardly counts

.PHONY: bench

# Without DEBUGINFOD_URLS, the profilers download no symbols.
bench: module python-tools
	@$(PACKAGES) wrk:wrk redis-server ca-certificates \
	    $(if $(filter --profile,$(ROWS)),perf:linux-perf) \
	    $(if $(filter --instructions,$(ROWS)),valgrind:valgrind)
	@$(TEST_ENV) DEBUGINFOD_URLS= PYTHONPATH=t/scenario $(PYTHON) \
	    t/bench/bench.py $(if $(PEERS),--peers) $(ROWS)
