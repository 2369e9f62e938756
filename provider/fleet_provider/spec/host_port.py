"""How a host and a port are written together."""


def host_port(host: str, port: int) -> str:
    """An IPv6 address goes in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
