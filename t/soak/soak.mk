# make soak [T='--store redis']   a million tasks on each store
# make test-soak                  the same with fewer
# make linear                     cost against the size of prompts and answers

SOAK = $(TEST_ENV) PYTHONPATH=t/scenario:t/bench $(PYTHON) -u

SUITES += test-soak

.PHONY: soak test-soak linear

soak: module python-tools
	@$(PACKAGES) wrk:wrk redis-server
	@$(SOAK) t/soak/soak.py $(T)

test-soak:
	@$(MAKE) soak T='--tasks $(if $(SANITIZED),2000,10000)'

linear: module python-tools
	@$(PACKAGES) redis-server
	@$(SOAK) t/soak/linear.py
