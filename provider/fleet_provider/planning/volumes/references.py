"""Matches what a user wrote with a volume's id. Stack programs import this, so it loads no model."""


def names_volume(one: str, other: str) -> bool:
    """Whether two references mean the same volume. Either may be a URL or an ARN that ends in the other."""
    return f"/{one}".endswith(f"/{other}") or other.endswith(f"/{one}")
