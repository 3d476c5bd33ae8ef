# make soak [T='--store redis']   a million tasks on each store, then the chaos
# make chaos [T='--seed 2']       tasks while workers are killed and frozen
# make test-soak                  both, with fewer tasks
# make linear                     cost against the size of prompts and answers

SOAK = $(TEST_ENV) PYTHONPATH=t/scenario:t/bench $(PYTHON) -u

SUITES += test-soak

.PHONY: soak chaos test-soak linear

soak: module python-tools
	@$(PACKAGES) wrk:wrk redis-server
	@$(SOAK) t/soak/soak.py $(T)
	@$(MAKE) chaos T='$(CHAOS)'

chaos: module python-tools
	@$(PACKAGES) redis-server
	@$(SOAK) t/soak/chaos.py $(T)

test-soak:
	@$(MAKE) soak T='--tasks $(if $(SANITIZED),2000,10000)' CHAOS='--rounds 1'

linear: module python-tools
	@$(PACKAGES) redis-server
	@$(SOAK) t/soak/linear.py
