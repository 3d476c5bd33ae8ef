.PHONY: bench-redis

bench-redis: store-probe test-tools
	@$(TEST_ENV) PYTHONPATH=t/scenario $(PYTHON) t/store/bench_redis.py
