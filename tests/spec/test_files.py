import pytest

from fleet_provider.spec import SpecError, load_spec, read_fleet_file
from tests.support.spec_samples import SECRET, refusal

CLEAN = "type: fleet\nnodes: 2\nplacement: cluster\nbackends: [aws]\npreflight: 'off'\ntags: {team: é}\n"


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "fleet.yml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        *(f"\ufeff{CLEAN}".encode(code) for code in ("utf-8-sig", "utf-16-be", "utf-32-be")),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  # why\n\n"),
        f"---\n{CLEAN}---\n",
        CLEAN + "name:\nregions: ~\nresources:\n  gpu:\nports:\n  -\n",
        CLEAN.replace("2", '"2"'),
        CLEAN.replace("[aws]", "AWS").replace("cluster", "Cluster").replace("fleet", "Fleet"),
        CLEAN.replace("'off'", "off"),
        CLEAN.replace("nodes: 2", "nodes: {min: &size 2, max: *size}"),
        CLEAN.replace("nodes: 2", "<<: {nodes: 2, placement: any}"),
    ],
)
def test_a_file_as_people_save_it_is_the_clean_one(save, content):
    assert load_spec(save(content)) == load_spec(save(CLEAN))


@pytest.mark.parametrize(
    "text", ["no", "Off", "True", "true", "007", "1.10", "1.0", "1.5", "1:30", "0x1F", "1_000", "2026-01-02"]
)
def test_variables_and_tags_keep_their_letters(save, text):
    path = save(f"nodes: 1\nenv:\n  A: {text}\ntags:\n  {text}: {text}\n")
    spec = load_spec(path)
    assert (spec.env, spec.tags) == ({"A": text}, {text: text})
    assert load_spec(read_fleet_file(path)) == spec


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        ("name: lab\nnodes: 010", 2, "leading zero"),
        ("nodes: 1\nidle_duration: 1:30", 2, "duration"),
        ("nodes: 1\nresources:\n  gpu: 8:80", 3, "with its unit"),
        ("nodes: 1\nname: lab\nnodes: 2", 3, "first on line 1"),
        ("ssh_config:\n  hosts:\n    - a\n    -\n    - b:0", 5, "65535"),
        ("nodes: 1\nresources:\n\tgpu: 1", 3, "not tabs"),
        ("nodes: 1\n---\nnodes: 2", 3, "second YAML document"),
        ("nodes: 1\nname: {{ name }}", 2, "quotes"),
        ("nodes: 1\nname: !Ref name", 2, "tags"),
        ("nodes: 1\nname: \x07", 2, "character"),
        ("name:\xa0lab\nnodes: 1", 2, "line 1 has a no-break space"),
        ("```yaml\nnodes: 1\n```", 1, "Markdown fence"),
        ("- nodes: 1", 1, "mapping"),
        ("# nothing", None, "empty"),
        (b"nodes: 1\n# caf\xe9", 2, "UTF-8"),
        (b"\xef\xbb\xbfnodes: 1\n#\xe9", 2, "UTF-8"),
    ],
)
def test_a_fault_in_a_file_has_its_line(save, content, line, words):
    error = refusal(save(content))
    (problem,) = error.problems
    assert problem.line == line
    assert words in problem.message
    assert "fleet.yml" in str(error)


def test_a_missing_file_is_a_spec_error(tmp_path):
    assert "cannot be read" in str(refusal(tmp_path / "none.yml"))


def test_a_duplicate_key_is_reported_with_the_other_faults(save):
    path = save("nodes: 1\nnodes: 1\nplacement: near")
    assert [problem.line for problem in refusal(path).problems] == [2, 3]
    with pytest.raises(SpecError, match="twice"):
        read_fleet_file(path)


def test_key_paths_are_relative_to_the_file(save, tmp_path):
    path = save(
        "env: {identity_file: a}\n"
        "ssh_config:\n  identity_file: keys/main\n  hosts:\n"
        "    - {hostname: a, identity_file: ~/key, proxy_jump: {hostname: j, identity_file: jump}}\n"
    )
    spec = load_spec(read_fleet_file(path))
    assert spec.ssh_config.identity_file == str(tmp_path / "keys/main")
    assert spec.hosts[0].identity_file == "~/key"
    assert spec.hosts[0].proxy_jump.identity_file == str(tmp_path / "jump")
    assert spec.env == {"identity_file": "a"}


def test_an_override_takes_the_place_of_a_field_and_has_no_line(save):
    path = save("nodes: many\nplacement: near\nname: lab")
    spec = load_spec(path, {"nodes": 3, "placement": "any", "name": None})
    assert (spec.nodes.max, spec.name) == (3, "lab")
    problems = refusal(path, {"nodes": -1}).problems
    assert {(problem.path, problem.line) for problem in problems} == {("nodes", None), ("placement", 2)}


@pytest.mark.parametrize(
    "value", ["'{}", "*{}", "!{}", "!{}!x y", "[{}]", "{}: x: y", '"\\q{}"', "{{a: {}}}", "|{}"]
)
def test_a_broken_secret_is_not_quoted(save, value):
    error = refusal(save(f"ssh_config:\n  hosts: a\n  passphrase: {value.format(SECRET)}\n"))
    assert SECRET not in str(error) + repr(error)


def bomb(template):
    levels = (f"k{n + 1}: &k{n + 1} " + template.format(", ".join([f"*k{n}"] * 10)) for n in range(12))
    return "k0: &k0 {}\n" + "\n".join(levels)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("nodes: 1\n#" + "x" * 1024 * 1024, "1 MB"),
        ("a: " + "[" * 500_000, "20 levels"),
        ("a: &a [*a]", "contains itself"),
        ("a: &a {<<: *a}", "contains itself"),
        (bomb("[{}]"), "aliases"),
        (bomb("{{<<: [{}]}}"), "aliases"),
    ],
    ids=["size", "depth", "loop", "merge loop", "alias bomb", "merge bomb"],
)
def test_a_file_past_a_limit_is_refused(save, content, words):
    assert words in str(refusal(save(content)))
