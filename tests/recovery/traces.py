"""What a writer leaves while it works: the fleet's lock, and the marks that close nodes to new jobs."""

import fcntl
import os
from contextlib import ExitStack, contextmanager, suppress

_CLOSING = "closing-"


def locks(sandbox):
    """The ids of every fleet's lock."""
    groups = {group.id for group in sandbox.aws.security_groups() if is_lock(group)}
    return groups | {str(rule.id) for rule in sandbox.gcp.firewalls() if is_lock(rule)}


def is_lock(group_or_rule):
    return group_or_rule.name.endswith((".lock", "-lock"))


def running_jobs(sandbox):
    return {name for name in _held_leases(sandbox) if not name.startswith(_CLOSING)}


def closings(sandbox):
    return {name for name in _held_leases(sandbox) if name.startswith(_CLOSING)}


@contextmanager
def changing_nothing(sandbox):
    """The block may take the lock and close nodes, if it undoes that. It may ask for no other change."""
    lock_ids, closed, rules = locks(sandbox), closings(sandbox), _other_rules(sandbox)
    seen, files, changes = set(lock_ids), {}, []

    def check(call, moment):
        if not call.mutating:
            return
        if call.service != "ssh":
            seen.update(locks(sandbox))
            if moment == "after" and not (_is_for_a_lock(call, seen) and _other_rules(sandbox) == rules):
                changes.append(call.action)
        # The log has no script's text, so a script is judged by what it did.
        elif moment == "before":
            files[id(call)] = _files_on(sandbox.guests.get(call.host))
        elif files.get(id(call)) not in (None, _files_on(sandbox.guests.get(call.host))):
            changes.append(f"a script on {call.host}")

    with sandbox.faults.watch(check):
        yield
    assert changes == [], changes
    assert locks(sandbox) <= lock_ids, "the lock was left behind"
    assert closings(sandbox) <= closed, "a node was left closed"


def _is_for_a_lock(call, ids):
    asked = call.parameters
    if call.action == "CreateSecurityGroup":
        return asked["GroupName"].endswith(".lock")
    if call.action in ("CreateTags", "DeleteSecurityGroup"):
        return set(asked.get("Resources") or [asked.get("GroupId")]) <= ids
    if call.action in ("firewalls.patch", "firewalls.delete"):
        return asked["path"].rpartition("/")[2] in ids
    return call.action == "firewalls.insert"


def _other_rules(sandbox):
    return {rule.name for rule in sandbox.gcp.firewalls() if not is_lock(rule)}


def _files_on(guest):
    """A running job writes to its own files at any time, so of those only the record's name counts."""
    found = {}
    for folder in (guest.host_dir, guest.home / ".ssh") if guest else ():
        for file in folder.rglob("*"):
            with suppress(OSError):
                if file.parent.name == "jobs":
                    found[file] = None
                elif file.is_file() and not {"jobs", "leases"} & set(file.relative_to(folder).parts):
                    found[file] = file.read_bytes()
    return found


def _held_leases(sandbox):
    guests = [guest for guest in sandbox.guests if guest.sshd.answering]
    leases = (lease for guest in guests for lease in guest.host_dir.glob("shared/leases/*"))
    return {lease.name for lease in leases if _is_held(lease)}


def _is_held(folder):
    with suppress(FileNotFoundError, NotADirectoryError), ExitStack() as stack:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
