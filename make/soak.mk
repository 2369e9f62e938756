# What `make test-stories` samples, in full: every point of the fault sweeps, and many more stories of the state machine.
.PHONY: soak soak-pairs soak-selftest

SWEEP ?= all

soak: soak-pairs soak-selftest
	SWEEP="$(SWEEP)" HYPOTHESIS_PROFILE=soak $(BIN)/pytest --numprocesses 3 --dist worksteal \
		tests/recovery/test_sweep.py tests/recovery/test_mount_sweep.py tests/recovery/test_volume_sweep.py \
		tests/recovery/test_stories.py

# More processes than cores, because a second writer spends most of its time waiting for the first one's lock.
soak-pairs: setup
	SWEEP="$(SWEEP)" $(BIN)/pytest --numprocesses 8 --dist worksteal tests/recovery/test_pairs.py

soak-selftest: setup
	SWEEP=all $(BIN)/pytest --numprocesses 3 --dist worksteal tests/selftest
