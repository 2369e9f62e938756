# Tests on separate hosts, which are namespaces of this machine. They need root, micromamba, 1.5 GB of packages,
# and from the system iproute2, podman, crun, catatonit, uidmap and busybox-static.
# PyTorch's default build for Linux brings CUDA, which is not used: to save gigabytes, point pip at a CPU build.
CLUSTER_ENV := $(VENV)/tools/cluster
CLUSTER_APPTAINER := $(CLUSTER_ENV)/apptainer
CLUSTER_RAY := 'ray[default]==2.61.0'

.PHONY: test-cluster

# The run has a network namespace of its own, so it changes nothing in this machine's network and cannot leave it.
test-cluster: setup $(BIN)/sshd $(CLUSTER_ENV)/installed $(CLUSTER_APPTAINER)/bin/apptainer
	CLUSTER_ENV=$(abspath $(CLUSTER_ENV)) unshare --net $(BIN)/pytest tests/hosts_apart $(CLUSTER_TESTS)

$(CLUSTER_ENV)/installed: make/cluster.mk | $(VENV)/installed
	test -x $(CLUSTER_ENV)/bin/python || $(BIN)/python -m venv $(CLUSTER_ENV)
	$(CLUSTER_ENV)/bin/python -m pip install --quiet --no-compile torch==2.13.0 $(CLUSTER_RAY)
	@# For the virtual environments that hosts make, as they can reach no index.
	$(CLUSTER_ENV)/bin/python -m pip wheel --quiet --wheel-dir $(CLUSTER_ENV)/wheels six $(CLUSTER_RAY)
	touch $@

$(CLUSTER_APPTAINER)/bin/apptainer: | $(CLUSTER_ENV)/installed
	rm -rf $(CLUSTER_APPTAINER)
	micromamba create --yes --quiet --prefix $(abspath $(CLUSTER_APPTAINER)) --override-channels --channel conda-forge apptainer=1.4.5
