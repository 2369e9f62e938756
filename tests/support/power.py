"""A cloud fleet that tests can stop, start and reboot."""

import asyncio

from fleet_provider.lifecycle.cloud.power import reboot
from fleet_provider.lifecycle.cloud.power import start as power_start
from fleet_provider.lifecycle.cloud.power import stop as power_stop
from fleet_provider.lifecycle.cloud.power.control import PowerControl
from fleet_provider.lifecycle.store import journal
from fleet_provider.planning.journal.entries import without_repeats
from tests.support.deployment import Deployment, Transcript

AWS = {"backends": ["aws"], "nodes": 2, "instance_types": ["m7i.large"]}
GCP = {"backends": ["gcp"], "nodes": 2, "instance_types": ["g2-standard-4"]}


class Fleet(Deployment):
    def __init__(self, fields, **more):
        super().__init__()
        self.fields = fields | more
        self.up(**self.fields)

    def do(self, act, num=None, **options):
        """`reboot` and `remove` take one node, and the others a list."""

        async def main():
            self.log = Transcript()
            power = await PowerControl.open(self.record, self.log)
            nodes = power.choose(num)
            return await act(
                power, nodes[0] if act in (reboot.reboot, power_stop.remove) else nodes, **options
            )

        return asyncio.run(main())

    def stop(self, num=None, discard_local_ssd=False, force=False):
        self.do(power_stop.stop, num, discard_local_ssd=discard_local_ssd, force=force)

    def start(self, num=None):
        self.do(power_start.start, num)

    def terms(self, num=None, discard_local_ssd=False):
        terms = self.do(power_stop.terms_of_stop, num, discard_local_ssd=discard_local_ssd)
        return " ".join(terms.losses), " ".join(terms.notes)

    def seen(self):
        self.refresh()
        return self.statuses

    def guest(self, sandbox, num):
        return sandbox.guests[self.instances[num]["instance_id"]]


def history(num):
    found = without_repeats(journal.read().entries)
    return [(entry.event, bool(entry.by)) for entry in found if entry.node == num]
