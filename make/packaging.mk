.PHONY: wheel test-wheel test-git test-oldest test-installers

wheel: setup
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .

test-oldest: $(SHELLS)
test-wheel test-git test-oldest: setup $(BIN)/sshd
	sh scripts/test-install.sh $(@:test-%=%)

test-installers: setup
	sh scripts/test-installers.sh
