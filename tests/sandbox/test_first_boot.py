"""What cloud-init and the images do on a simulated host, beyond running one script."""

import json

from fleet_sandbox.guests import Hardware


def boot(sandbox, **config):
    text = f"#cloud-config\n{json.dumps(config)}"
    guest = sandbox.guests.boot("node", Hardware(2, 8), text, "127.128.0.5")
    guest.wait_until_booted()
    return guest


def test_files_stay_in_the_guests_folder_and_a_per_boot_script_runs_at_each_boot(sandbox):
    script = {"path": "/var/lib/cloud/scripts/per-boot/a", "content": "#!/bin/sh\necho run >>~/runs"}
    notes = [{"path": "/../note", "content": "a"}, {"path": "/note", "content": "Yg==", "encoding": "b64"}]
    files = [script | {"permissions": "0700"}, notes[0], notes[1] | {"append": True}]
    guest = boot(sandbox, write_files=files)
    guest.reboot()
    guest.wait_until_booted()
    assert ((guest.root / "note").read_text(), (guest.home / "runs").read_text()) == ("ab", "run\nrun\n")


def test_sudo_drops_the_callers_variables_but_not_those_that_keep_a_guest_in_the_sandbox(sandbox):
    shown = "sh -c 'echo \"$A ${GCE_METADATA_HOST%%.*}\"'"
    guest = boot(sandbox, runcmd=["export A=set", f"sudo {shown} >>~/seen", f"sudo -E {shown} >>~/seen"])
    assert (guest.home / "seen").read_text() == " 127\nset 127\n"
