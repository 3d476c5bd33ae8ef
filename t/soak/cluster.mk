# make cluster-faults [T='--seconds 5']   tasks while a Redis Cluster is resharded and fails over

.PHONY: cluster-faults

cluster-faults: module python-tools
	@$(PACKAGES) redis-server
	@$(SOAK) t/soak/cluster.py $(T)
