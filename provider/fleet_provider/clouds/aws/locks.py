"""Keeps the fleet's lock as an unused security group. Its name is unique in a VPC, its id for ever."""

import time
from typing import Any

from fleet_provider.clouds.aws import firewall, tags
from fleet_provider.clouds.aws.api import Action, Api, filters
from fleet_provider.model.cloud_errors import CloudError
from fleet_provider.model.identity import Holder, Ownership
from fleet_provider.model.resources import SupportResource
from fleet_provider.spec import CloudSpec

# EC2 may deny knowing a new group. The wait is short, as a destroy may really have broken the lock.
_NEW_SECONDS = 60
_LAG_PAUSES = (0.1, 0.2, 0.5, 1.0, 1.0)


class Locks:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._new_until: dict[str, float] = {}
        """The locks that we have taken, and that no write has found yet."""

    def take(
        self, ownership: Ownership, holder: Holder, spec: CloudSpec, region: str, vpc: str
    ) -> SupportResource | None:
        made = self._api.call_unless(
            firewall.DUPLICATE,
            region,
            "ec2:CreateSecurityGroup",
            GroupName=firewall.lock_name(ownership.fleet),
            Description=f"Held while a run changes fleet {ownership.fleet}",
            VpcId=vpc,
            TagSpecifications=tags.specifications(
                ["security-group"], ownership, spec.tags, tags.of_holder(holder)
            ),
        )
        lock = (
            SupportResource("aws", "lock", made["GroupId"], ownership, region, network=vpc, holder=holder)
            if made
            else self._read(ownership.fleet, region, vpc)
        )
        if lock and lock.holder and lock.holder.token == holder.token:
            self._new_until[lock.id] = time.monotonic() + _NEW_SECONDS
        return lock

    def renew(self, lock: SupportResource, holder: Holder) -> bool:
        renewal = tags.listed(tags.of_renewal(holder))
        return self._write(lock, "ec2:CreateTags", Resources=[lock.id], Tags=renewal)

    def remove(self, lock: SupportResource) -> None:
        self._write(lock, "ec2:DeleteSecurityGroup", GroupId=lock.id)

    def _read(self, fleet: str, region: str, vpc: str) -> SupportResource | None:
        name = firewall.lock_name(fleet)
        if not (found := firewall.describe(self._api, region, filters({"vpc-id": vpc, "group-name": name}))):
            return None
        if ownership := tags.ownership_in(tags.read(found[0]), fleet):
            return firewall.support_resource(found[0], ownership, region)
        raise CloudError(
            "conflict",
            firewall.DUPLICATE,
            f"Security group {name} ({found[0]['GroupId']}) in {region} has the name of the fleet's lock, "
            "but not its tags. Delete that group.",
        )

    def _write(self, lock: SupportResource, action: Action, **parameters: Any) -> bool:
        """Changes the lock. Returns False if it is gone."""
        pauses = list(_LAG_PAUSES) if time.monotonic() < self._new_until.get(lock.id, 0) else []
        while (reply := self._api.call_unless(firewall.NOT_FOUND, lock.region, action, **parameters)) is None:
            if not pauses:
                break
            time.sleep(pauses.pop(0))
        self._new_until.pop(lock.id, None)
        return reply is not None
