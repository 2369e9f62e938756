.PHONY: test-access

# Joining, leaving and key rotation through each operation of a fleet, on the sandbox. `make test` has the main cases.
test-access: setup
	ALL_ACCESS_TESTS=1 $(BIN)/pytest --numprocesses 3 --dist worksteal tests/lifecycle/cloud/test_access.py
