# Reads each export with the parser of the tool that it is for. Each tool gets an environment of its own.
CONSUMERS := $(VENV)/tools/consumers
CONSUMER_ansible := ansible-core==2.19.3
CONSUMER_dstack := dstack==0.22.5
CONSUMER_skypilot := skypilot==0.14.1

.PHONY: test-exports

test-exports: setup $(BIN)/sshd $(foreach tool,ansible dstack skypilot,$(CONSUMERS)/$(tool)/installed)
	CONSUMERS=$(abspath $(CONSUMERS)) $(BIN)/pytest tests/operating/consumers.py

$(CONSUMERS)/%/installed: make/exports.mk | $(VENV)/installed
	test -x $(@D)/bin/python || $(BIN)/python -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile $(CONSUMER_$*)
	touch $@
