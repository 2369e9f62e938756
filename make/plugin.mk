.PHONY: test-plugin

# The plugin's own tests, and every engine-level story through it. `make test-stories` runs only the options that way.
test-plugin: setup $(BIN)/sshd
	STORY_KINDS=native $(BIN)/pytest --numprocesses 3 --dist worksteal tests/engine/stories tests/plugin
