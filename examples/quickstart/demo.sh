#!/bin/sh
# A tour of the quickstart. `make demo` runs it from the repository's root, inside the sandbox.
set -eu
: "${PULUMI_FLEET_SANDBOX:?run this through make demo, so that it cannot reach a real account}"

step() { printf '\n== %s\n' "$1"; }
run() {
    printf '$ %s\n' "$*"
    "$@"
}

# The stack lasts only as long as the sandbox, so its settings go too.
trap 'rm -f Pulumi.demo.yaml' EXIT
rm -f Pulumi.demo.yaml
run pulumi stack init demo

step "Preview an SSH fleet and a Capacity Block cluster"
run pulumi preview

step "Create them"
run pulumi up --yes --skip-preview

step "Add a host: the SSH fleet changes in place"
run pulumi config set hosts '["gpu1", "gpu2", "gpu3"]'
run pulumi up --yes

step "Run a job on two free nodes, and look at the fleets"
run pulumi-fleet run --nodes 2 -- 'echo "rank $NODE_RANK of $NNODES has GPUs $CUDA_VISIBLE_DEVICES"'
run pulumi-fleet queue
run pulumi-fleet status

step "Damage a GPU: doctor finds it, and exits with 3"
run pulumi-fleet sandbox-control host gpu2 add-health-fault kind=ecc-errors index=3
code=0
run pulumi-fleet doctor lab || code=$?
[ "$code" = 3 ]

step "Ask for a third cloud node: that would replace the cluster"
run pulumi config set nodes 3
run pulumi preview

step "Destroy it all, and see that nothing is left"
run pulumi destroy --yes --skip-preview
run pulumi-fleet sandbox-control leftovers
