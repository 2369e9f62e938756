.PHONY: test-mounts

# Mounts through each operation of a fleet, on the sandbox. `make test` has the spec, the preview and the examples.
test-mounts: setup
	ALL_MOUNT_TESTS=1 $(BIN)/pytest --numprocesses 3 --dist worksteal tests/mounts/test_cloud.py tests/mounts/test_ssh.py
