# The Kubernetes commands against a real API server and its etcd, on loopback. It needs micromamba.
KUBERNETES_SERVERS := $(VENV)/tools/kubernetes

.PHONY: test-kubernetes

test-kubernetes test-oldest: export KUBERNETES_BIN := $(abspath $(KUBERNETES_SERVERS))/bin
test-kubernetes test-oldest: $(KUBERNETES_SERVERS)/bin/kube-apiserver

test-kubernetes: setup
	$(BIN)/pytest tests/kube

$(KUBERNETES_SERVERS)/bin/kube-apiserver: | $(VENV)/installed
	rm -rf $(KUBERNETES_SERVERS)
	micromamba create --yes --quiet --prefix $(abspath $(KUBERNETES_SERVERS)) --override-channels --channel conda-forge kubernetes-server=1.34.3 etcd=3.4.16
