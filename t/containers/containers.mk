# The Dockerfile's commands and a rolling deploy, in a chroot.  It needs root,
# and compiles the whole module once more.  T= takes pytest's options.

.PHONY: test-containers

# "-p conftest" brings in the fixtures of t/scenario.
test-containers: python-tools
	@$(PACKAGES) debootstrap redis-server
	@$(PYTHON) -m pytest -q -p conftest -o timeout=1800 t/containers $(T)
