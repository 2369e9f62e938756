"""What the name of a zone tells."""

import re


def region_of(zone: str) -> str:
    """Returns us-east-1 for us-east-1a and us-east-1-bos-1a, and us-central1 for us-central1-a."""
    return re.sub(r"(?<=\d)\D.*", "", zone)


def is_local_zone(zone: str, region: str) -> bool:
    """Returns whether the zone lies in another place than its region, as us-east-1-bos-1a does."""
    return zone.removeprefix(region).count("-") > 1
