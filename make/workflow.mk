.PHONY: lint-workflow

# actionlint also runs shellcheck on every `run:`.
lint-workflow: $(BIN)/actionlint $(BIN)/shellcheck
	$(BIN)/actionlint examples/github-actions/*.yml

$(BIN)/actionlint: | $(VENV)/installed
	sh scripts/provide-tool.sh $(VENV) $(@F)
