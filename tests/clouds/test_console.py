"""Host keys on a console that others write on too."""

import base64
import random

import pytest

from fleet_provider.clouds.console import host_keys_in


def key(kind, *sizes):
    fields = [kind.encode(), *(random.Random(sum(sizes)).randbytes(size) for size in sizes)]
    return f"{kind} {base64.b64encode(b''.join(len(each).to_bytes(4) + each for each in fields)).decode()}"


KEYS = (key("ecdsa-sha2-nistp256", 8, 65), key("ssh-ed25519", 32), key("ssh-rsa", 3, 129))
OTHER = key("ssh-rsa", 3, 130)
BEGIN, END = "-----BEGIN SSH HOST KEY KEYS-----", "-----END SSH HOST KEY KEYS-----"


def block(keys=KEYS, prefix=""):
    lines = [BEGIN, *(f"{each} root@ip-10-0-0-1" for each in keys), END]
    return "".join(f"{prefix}{line}\r\n" for line in lines)


def among_a_persons_keys(text):
    return f"{OTHER} ada@laptop\r\n{text}{OTHER} ada@laptop\r\n"


@pytest.mark.parametrize("prefix", ["", "<14>ec2: ", "[   74.045903] cloud-init[187]: "])
def test_the_last_block_counts(prefix):
    assert host_keys_in(among_a_persons_keys(block([OTHER], prefix) + block(KEYS, prefix))) == KEYS


@pytest.mark.parametrize(
    "message",
    [
        "[   41.270913] nvidia: loading\r\n[   41.270999] nvidia: loaded\r\n",
        "[\x1b[0;32m  OK  \x1b[0m] Finished \x1b[0;1;39mcloud-final.servi…\x1b[0m scripts.\r\n",
        "         Starting \x1b[0;1;39mdbus.service\x1b[0m - D-Bus...\r\n",
    ],
)
def test_a_message_of_the_kernel_or_systemd_costs_no_key_wherever_it_lands(message):
    text = block()
    for at in range(len(text)):
        assert host_keys_in(among_a_persons_keys(text[:at] + message + text[at:])) == KEYS, at


@pytest.mark.parametrize("noise", ["\r\n", "ip-10-0-0-1 login: ", "agent started\r\n", "abcd"])
def test_any_other_output_costs_one_key_at_most_and_makes_up_none(noise):
    text = block()
    for at in range(len(text)):
        found = host_keys_in(among_a_persons_keys(text[:at] + noise + text[at:]))
        assert len(found) >= 2 and set(found) <= set(KEYS), at


def test_a_console_that_ends_early_gives_only_whole_keys():
    text = block()
    for at in range(len(text)):
        found = host_keys_in(text[:at])
        assert found == KEYS[: len(found)]
    assert host_keys_in(f"{OTHER} root@elsewhere\r\n") == ()
