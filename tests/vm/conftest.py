import os
from pathlib import Path

import pytest

from fleet_provider.planning.launch.user_data import as_sent
from tests.vm import guest_files
from tests.vm.qemu import QemuGuest

# These run under `make test-vm` alone, which sets the variable.
collect_ignore_glob = [] if "VM_IMAGE" in os.environ else ["test_*.py"]


@pytest.fixture
def real_guest(sandbox, monkeypatch, tmp_path):
    """Puts a QEMU guest behind the AWS instance with this launch index. Others stay simulated.

    Returns a list that holds the guest once it is launched. Its console stays in the test's folder.
    """
    simulated, guests = sandbox.guests.boot, []

    def at_index(index):
        def boot(name, hardware, user_data, address, on_poweroff, *, metadata):
            if metadata["latest/meta-data/ami-launch-index"] != str(index):
                return simulated(name, hardware, user_data, address, on_poweroff, metadata=metadata)
            assert not guests, "The node was launched again."
            # The sandbox has unpacked the user data, which the guest is to do itself.
            files = guest_files.files(name, as_sent(user_data, "aws"), metadata)
            image = Path(os.environ["VM_IMAGE"])
            guests.append(QemuGuest(image, tmp_path / "guest", sandbox.guests.port, on_poweroff, files))
            guests[0].start()
            return guests[0]

        monkeypatch.setattr(sandbox.guests, "boot", boot)
        return guests

    yield at_index
    for guest in guests:
        guest.destroy()
