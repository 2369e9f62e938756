.PHONY: test-plugin

# Every engine-level story through the plugin. `make test` runs only the central ones that way.
test-plugin: setup $(BIN)/sshd
	STORY_KINDS=native $(BIN)/pytest --numprocesses 3 --dist worksteal tests/engine/stories
