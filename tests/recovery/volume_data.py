"""What the sandbox itself knows of the data on volumes."""


def assert_no_data_was_lost(sandbox):
    """No volume with data was formatted, pulled from its node, or deleted without a snapshot of all of it."""
    for cloud in (sandbox.aws, sandbox.gcp):
        for volume in (*cloud.volumes(), *cloud.deleted_volumes()):
            assert not volume.data.times_data_was_formatted, f"{volume.id} was formatted with data on it"
            assert volume.data.times_formatted <= 1, f"{volume.id} was formatted again"
        saved = [(one.volume, files_of(one)) for one in cloud.snapshots() if is_complete(one)]
        for volume in cloud.deleted_volumes():
            is_saved = (volume.id, files_of(volume)) in saved
            assert is_saved or not volume.data.holds_data, f"{volume.id} was deleted with data on it"
    # EC2 does not detach a volume that is mounted.
    for volume in sandbox.gcp.volumes():
        assert not volume.times_pulled_while_mounted, f"{volume.id} was detached while mounted"


def files_of(volume_or_snapshot):
    return {file.name: file.read_text() for file in volume_or_snapshot.data.data.iterdir()}


def is_complete(snapshot):
    return (getattr(snapshot, "state", None) or snapshot.status) in ("completed", "READY")


def write_to(volume, line):
    with (volume.data.data / "log").open("a") as file:
        file.write(f"{line}\n")
