# test_mcp_server_faults.py makes the module's allocations fail.

test-mcp: faulty-module
