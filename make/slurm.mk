# Tests with real Slurm, sudo and accounts, on separate hosts that are namespaces of this machine.
# They need root, Debian 12 with iproute2 and procps, and the PyTorch of cluster.mk.
SLURM_PACKAGES := $(VENV)/tools/slurm-packages
SLURM_TESTS ?= tests/slurm

.PHONY: test-slurm

test-slurm: setup $(SLURM_PACKAGES)/unpacked $(CLUSTER_ENV)/installed
	SLURM_PACKAGES=$(SLURM_PACKAGES) CLUSTER_ENV=$(CLUSTER_ENV) unshare --net $(BIN)/pytest --durations=10 $(SLURM_TESTS)

$(SLURM_PACKAGES)/unpacked: tests/slurm/unpack_packages.sh
	sh $< $(SLURM_PACKAGES)
	touch $@
