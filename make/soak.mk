# What `make test` samples, in full: every point of the fault sweep, and many more stories of the state machine.
.PHONY: soak

soak: setup
	SWEEP=all HYPOTHESIS_PROFILE=soak $(BIN)/pytest --numprocesses 3 --dist worksteal \
		tests/recovery/test_sweep.py tests/recovery/test_stories.py
