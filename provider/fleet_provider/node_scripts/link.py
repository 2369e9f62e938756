"""Lets the ranks of one job tell each other of a failure. It runs on the nodes, under Python 3.6 or later.

Rank 0 listens and the others connect. A rank that succeeds says so. Any other end of a connection is a
failure, which rank 0 passes on by closing them all. Stdin brings our own outcome; stdout takes "stop".
"""

import hmac
import json
import os
import selectors
import socket
import sys
from contextlib import suppress
from pathlib import Path

SUCCESS = b"exited 0\n"
HANDSHAKE_SECONDS = 5


def receive(connection: socket.socket) -> bytes:
    with suppress(OSError):
        return connection.recv(100)
    return b""


def keep_alive(connection: socket.socket) -> None:
    """A node that is silent for five minutes counts as failed. A shorter break in the network does not."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in ((socket.TCP_KEEPIDLE, 60), (socket.TCP_KEEPINTVL, 30), (socket.TCP_KEEPCNT, 8)):
        connection.setsockopt(socket.IPPROTO_TCP, option, value)


def admit(listener: socket.socket, token: bytes, events: selectors.BaseSelector) -> None:
    with suppress(OSError):
        peer, _ = listener.accept()
        peer.settimeout(HANDSHAKE_SECONDS)
        if hmac.compare_digest(receive(peer), token):
            keep_alive(peer)
            peer.sendall(b"welcome")
            events.register(peer, selectors.EVENT_READ, peer)


def lead(listener: socket.socket, token: bytes, events: selectors.BaseSelector) -> bool:
    """Runs on rank 0. Returns whether every rank succeeded."""
    events.register(listener, selectors.EVENT_READ, listener)
    while len(events.get_map()) > 1:
        for key, _ in events.select():
            if key.data is listener:
                admit(listener, token, events)
            elif (receive(key.data) if key.data else os.read(0, 100)) == SUCCESS:
                events.unregister(key.fileobj)
            else:
                return False
    return True


def follow(leader: socket.socket, events: selectors.BaseSelector) -> bool:
    """Runs on the other ranks. Returns whether our own rank ended before we heard of a failure."""
    events.register(leader, selectors.EVENT_READ, leader)
    if any(key.data for key, _ in events.select()):
        return False
    with suppress(OSError):
        leader.sendall(os.read(0, 100))
    return True


def join(connection: socket.socket, token: bytes) -> None:
    connection.sendall(token)
    if receive(connection) != b"welcome":
        raise OSError("rank 0 did not answer")
    keep_alive(connection)


def main(port: int) -> None:
    settings = json.loads(Path("link.json").read_text())
    token, leads = settings["token"].encode(), settings["rank"] == 0
    try:
        connection = socket.socket(socket.AF_INET6 if ":" in settings["own"] else socket.AF_INET)
        connection.settimeout(HANDSHAKE_SECONDS)
        # Nothing is sent unless the node really has its internal address.
        connection.bind((settings["own"], port if leads else 0))
        if leads:
            connection.listen(1024)
        else:
            connection.connect((settings["leader"], port))
            join(connection, token)
    except OSError as error:
        Path("link").write_text(f"from {settings['own']} to {settings['leader']}:{port}: {error}\n")
        return
    Path("link").write_text("ok\n")
    events = selectors.DefaultSelector()
    events.register(0, selectors.EVENT_READ)
    if not (lead(connection, token, events) if leads else follow(connection, events)):
        print("stop stopped", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) + 1)
