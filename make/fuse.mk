# Mounts a bucket of a local S3 server with real rclone and FUSE. It needs root and /dev/fuse.

.PHONY: test-fuse

# The run has namespaces of its own, so its mounts and processes end with it, and it cannot leave this machine.
test-fuse: setup $(BIN)/rclone
	command -v fusermount3 >/dev/null && command -v ip >/dev/null || { apt-get update -qq && apt-get install -qq -y fuse3 iproute2; }
	REAL_FUSE=yes unshare --mount --net --pid --fork --mount-proc sh -c 'ip link set lo up && $(BIN)/pytest tests/fuse'

$(BIN)/rclone: | $(VENV)/installed
	sh scripts/provide-tool.sh $(VENV) rclone
