"""Parses Google's three names for a resource: a URL, a path and a bare name."""

import re

NAME = r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
PROJECT = r"[a-z0-9][-a-z0-9.:]*"


def path_of(link: str) -> str:
    """Returns the `projects/...` path of a URL, and anything else as it is."""
    return re.sub(r"^https?://.*?/(?=projects/)", "", link)


def name_of(link: str) -> str:
    return link.rpartition("/")[2]


def part_of(link: str, collection: str) -> str | None:
    """Returns the name that follows `projects`, `zones` or the like."""
    parts = re.sub(r"^(projects/[^/]+/)global/", r"\1", path_of(link)).split("/")
    return dict(zip(parts[::2], parts[1::2], strict=False)).get(collection)


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]
