CLOUD = {"backends": ["aws"], "regions": ["us-east-1"], "instance_types": ["t3.large"], "nodes": 1}
PATIENT = {"takeover": 120}


def machines(sandbox):
    return {machine.id for machine in sandbox.aws.instances()}


def test_a_rename_keeps_the_fleet_with_an_alias_and_never_takes_its_hosts_without(new_stack, lab, sandbox):
    stack = new_stack()
    lab.several("ab")
    stack.declare(lab={"ssh_config": lab.login("a")}, train=CLOUD)
    stack.up()
    first, launched = stack.fleets()["lab"], machines(sandbox)

    stack.declare(bench={"ssh_config": lab.login("a")}, train=CLOUD)
    assert "`aliases`" in stack.up(fails=True)
    assert lab.held() == {"a": first["id"]}

    # One moves into a component, with an alias. The other is renamed without.
    stack.program(f"""
        team = pulumi.ComponentResource("acme:index:Team", "team")
        was = pulumi.Alias(name="lab", parent=pulumi.ROOT_STACK_RESOURCE)
        Fleet("bench", pulumi.ResourceOptions(parent=team, aliases=[was]), ssh_config={lab.login("a")})
        Fleet("tune", **{CLOUD})
    """)
    assert "the owner is now organization/tests/dev/bench" in stack.pulumi("up", "--yes")
    moved = stack.fleets()["bench"]
    assert (moved["id"], moved["outputs"]["name"]) == (first["id"], first["outputs"]["name"])
    assert lab.held("owner") == {"a": "organization/tests/dev/bench"}
    assert machines(sandbox) == {stack.fleets()["tune"]["outputs"]["instances"][0]["instance_id"]} != launched

    # The alias has done its work. A warning still finds the resource inside its component.
    lab.hosts["a"].stop()
    assert "Fleet (bench):\n    warning: Drift:" in stack.refresh()


def test_two_stacks_race_for_one_host_and_otherwise_keep_apart(new_stack, lab, sandbox, monkeypatch):
    dev, prod = new_stack("dev"), new_stack("prod")
    lab.several(["dev", "prod", "wanted"])
    for stack in (dev, prod):
        # With no preflight to turn the later one away, only the claim decides.
        stack.declare(
            lab={"ssh_config": lab.login(stack.name, "wanted"), "preflight": "off", "timeouts": PATIENT}
        )
    runs = {stack: stack.start("up", "--yes", "--skip-preview") for stack in (dev, prod)}
    printed = {stack: run.communicate()[0] for stack, run in runs.items()}
    winner, loser = sorted(runs, key=lambda stack: runs[stack].returncode != 0)
    assert runs[winner].returncode == 0 != runs[loser].returncode, printed
    won = winner.fleets()["lab"]
    assert lab.held() == {winner.name: won["id"], "wanted": won["id"]}
    assert f"the fleet {won['outputs']['name']} of organization/tests/{winner.name}/lab" in printed[loser]
    assert "Traceback" not in printed[loser]

    for stack in (dev, prod):
        stack.declare(train=CLOUD)
        stack.up()
    [kept] = [node["instance_id"] for node in prod.fleets()["train"]["outputs"]["instances"]]
    assert len(machines(sandbox)) == 2
    dev.destroy()
    assert machines(sandbox) == {kept}

    saved = prod.fleets()["train"]["outputs"]["instances"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "SANDBOX222222222222")
    refusal = prod.refresh(fails=True)
    assert "111111111111" in refusal and "222222222222" in refusal
    assert prod.fleets()["train"]["outputs"]["instances"] == saved
