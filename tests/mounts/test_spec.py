"""The forms of `mounts` and `job_dir`, and what a change of them does."""

import jsonschema
import pytest

from fleet_provider.planning.fingerprint import fingerprint
from fleet_provider.spec import (
    UNKNOWN,
    SpecError,
    compare,
    compare_partial,
    dump_spec,
    load_spec,
    validate_partial,
)
from fleet_provider.spec.schema import fleet_file_schema

A, B, DISK = "vol-0123456789abcdef0", "vol-0fedcba9876543210", "projects/p/zones/us-central1-a/disks/data"
NFS = "nfs://files.lab/export"
HOSTS = {"nodes": None, "ssh_config": {"hosts": ["gpu1"]}}


def fleet(mounts, **fields):
    return {
        name: value for name, value in ({"nodes": 1, "mounts": mounts} | fields).items() if value is not None
    }


def share(**fields):
    return fleet({"/data": {"source": NFS} | fields})


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        *((fleet({path: NFS}), "absolute path") for path in ("data", "~/data", "/a/../etc", "/a\nb", "")),
        *(
            (fleet({path: NFS}), "folder of the system")
            for path in ("/", "//", "/etc/", "/usr/lib/x", "/home", "/var/tmp", "/var/tmp/pulumi-fleet/x")
        ),
        (fleet({"/data": NFS, "//data/.": "local"}), "same folder as /data"),
        (fleet({"/a": "s3://corpus", "/a/b": "local"}), "lies inside /a"),
        (fleet(["/data"]), "must be a mapping"),
        (fleet({"/data": "ftp://host/x"}), "unknown scheme"),
        *((fleet({"/data": source}), "not a known source") for source in ("locl", "host:/export", "vol-1")),
        (fleet({"/data": "nfs://host"}), "nfs://HOST/PATH"),
        (fleet({"/data": "s3://"}), "s3://BUCKET"),
        (fleet({"/data": []}), "is empty"),
        (fleet({"/data": {"read_only": True}}), "is required"),
        (fleet({"/data": [A, None]}, nodes=2), "must be text"),
        (fleet({"/data": [A, NFS]}, nodes=2), "only of volumes"),
        (fleet({"/data": [A, A]}, nodes=2), "a second time"),
        (fleet({"/a": A, "/b": A}), "a second time"),
        (fleet({"/a": "local", "/b": "local"}), "a second time"),
        (fleet({"/a": A, "/b": DISK}), "two clouds"),
        (fleet({"/data": A}, backends=["gcp"]), "leaves out aws"),
        *((fleet({"/data": A}, nodes=nodes), "nfs://") for nodes in (2, "0..2", "1..")),
        *((fleet({"/data": [A, B]}, nodes=nodes), "lists 2 volumes") for nodes in (1, 3, "2..")),
        (fleet({"/data": A}, **HOSTS), "only a cloud fleet"),
        (fleet({"/data": "local"}, **HOSTS), "never format"),
        *((share(source=source, type="xfs"), "no effect") for source in (A, NFS, "local", "s3://corpus")),
        (share(source="local", options="noatime"), "no effect"),
        (share(source="local", read_only=True), "starts empty"),
        (share(source="/dev/sdb", type="swap"), "type of file system"),
        (share(source="--bind", type="none"), "what to mount"),
        (share(options="hard, intr"), "no spaces"),
        (share(options="ro"), "read_only"),
        (share(source="s3://corpus", options="read-only"), "read_only"),
        (
            share(source="s3://corpus", options="transfers=8,cache-dir=/scratch"),
            "wait there for their upload",
        ),
        (share(readonly=True), "did you mean `read_only`"),
        (fleet({}, job_dir="/jobs"), "must lie on one of `mounts`"),
        (fleet({"/data": NFS}, job_dir="/data2"), "must lie on one of `mounts`"),
        (share(read_only=True) | {"job_dir": "/data/jobs"}, "read-only"),
        (fleet({"/a": NFS, "/a/b": "s3://corpus"}, job_dir="/a/b/c", **HOSTS), "bucket"),
    ],
)
def test_a_bad_form_is_refused_with_its_cause(fields, words):
    with pytest.raises(SpecError) as caught:
        load_spec(fields)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "fields",
    [
        *(
            {"options": f"vers=3,{name}=hunter2"}
            for name in ("password", "pass", "secret", "s3-secret-access-key", "s3-sse-customer-key")
        ),
        {"options": "username=dev1%hunter2"},
        {"source": "https://dev1:hunter2@dav.lab/x", "type": "davfs"},
    ],
)
def test_a_secret_is_refused_and_not_repeated(fields):
    with pytest.raises(SpecError, match="every user of a node could read") as caught:
        load_spec(share(**fields))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "fields",
    [
        fleet({"/data": [A, B], "/data/set": "s3://corpus/a b", "/var/lib/docker": "local"}, nodes="0..2"),
        fleet({"/data": [A, B]}, nodes=0),
        fleet({"/data": {"source": DISK, "options": "noatime"}}, job_dir="/data"),
        share(source="//files.lab/x", type="cifs", options="credentials=/etc/share.key,sec=ntlmssp"),
        fleet({"/data": "nfs://[fd00::1]:2049/"}, job_dir="/lab/jobs", **HOSTS),
    ],
)
def test_a_good_form_fits_the_schema_and_survives_saving(fields):
    jsonschema.validate(fields, fleet_file_schema())
    assert load_spec(dump_spec(spec := load_spec(fields))) == spec


def test_spellings_of_one_mount_are_no_change():
    old = load_spec(fleet({"/a": DISK, "/b": NFS}))
    link = f"https://www.googleapis.com/compute/v1/{DISK}"
    new = load_spec(fleet({"/b/": {"source": f"{NFS}/", "read_only": False}, "/a": [link], "/c": None}))
    assert (compare(old, new).action, fingerprint(old)) == ("none", fingerprint(new))


@pytest.mark.parametrize(("updates", "action"), [("strict", "replace"), ("extended", "update")])
def test_the_order_of_volumes_is_a_change(updates, action):
    old, new = (load_spec(fleet({"/data": ids}, nodes=2, updates=updates)) for ids in ([A, B], [B, A]))
    assert compare(old, new).action == action
    assert fingerprint(old) != fingerprint(new)


@pytest.mark.parametrize(
    "mounts",
    [
        UNKNOWN,
        {"/data": UNKNOWN},
        {"/data": [A, UNKNOWN]},
        {"/data": {"source": [UNKNOWN, UNKNOWN]}},
        {"/data": {"source": [A, B], "read_only": UNKNOWN, "options": UNKNOWN, "type": UNKNOWN}},
    ],
)
def test_an_unknown_at_any_depth_is_no_fault(mounts):
    fields = {"nodes": 2, "updates": "extended", "job_dir": "/data/jobs"}
    old = load_spec(fleet({"/data": [A, B]}, **fields))
    assert compare_partial(old, fleet(mounts, **fields)).reasons == ("`mounts` is known only after apply",)


@pytest.mark.parametrize(
    ("mounts", "words"),
    [
        ({"data": UNKNOWN}, "absolute path"),
        ({"/a": UNKNOWN, "/a/": UNKNOWN}, "same folder"),
        ({"/a": UNKNOWN, "/b": "ftp://host"}, "unknown scheme"),
    ],
)
def test_an_unknown_hides_no_other_fault(mounts, words):
    with pytest.raises(SpecError, match=words):
        validate_partial(fleet(mounts))
