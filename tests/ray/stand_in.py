"""Stands in for `ray start --block`, as far as the provider sees it. Real Ray runs in tests/hosts_apart."""

import json
import os
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

OPTIONS = dict(word.partition("=")[::2] for word in sys.argv[2:])
OWN = OPTIONS["--node-ip-address"]
FOLDER = Path(os.environ["STAND_IN"])
NAME = OPTIONS["--node-name"]
nodes = {os.urandom(4).hex(): (OWN, NAME)}


class Dashboard(BaseHTTPRequestHandler):
    def do_GET(self):
        token = Path(os.environ["RAY_AUTH_TOKEN_PATH"]).read_text()
        listed = [
            {"node_id": node_id, "node_ip": ip, "node_name": name, "is_head_node": ip == OWN}
            for node_id, (ip, name) in dict(nodes).items()
        ]
        if (kind := self.path.partition("?")[0].rpartition("/")[2]) in (
            "tasks",
            "actors",
            "placement_groups",
        ):
            # A test writes each node's name in the place of its id.
            text = (FOLDER / kind).read_text() if (FOLDER / kind).exists() else "[]"
            for node in listed:
                text = text.replace(node["node_name"], node["node_id"])
            listed = json.loads(text)
        if self.headers["Authorization"] != f"Bearer {token}" or (FOLDER / "overloaded").exists():
            self.send_error(503)
            return
        self.send_response(200)
        self.end_headers()
        if self.path == "/api/jobs/":
            self.wfile.write((FOLDER / "jobs").read_bytes())
        else:
            self.wfile.write(json.dumps({"data": {"result": {"result": listed}}}).encode())


def count_in(worker):
    name = os.urandom(4).hex()
    nodes[name] = tuple(worker.recv(200).decode().split())
    worker.recv(1)
    del nodes[name]


if (FOLDER / f"broken-{OWN}").exists():
    sys.exit(f"Cannot use {os.environ['API_KEY']}")
# These are Ray's defaults. It listens on every address, and this listens on its own.
ports = [OPTIONS.get("--dashboard-agent-listen-port", 52365)]
ports += [OPTIONS.get("--ray-client-server-port", 10001)] * ("--head" in OPTIONS)
listeners = [socket.create_server((OWN, int(port))) for port in ports]
if (FOLDER / f"slow-{OWN}").exists():
    (FOLDER / f"slow-{OWN}").unlink()
    threading.Event().wait()
if "--head" in OPTIONS:
    server = socket.create_server((OWN, int(OPTIONS["--port"])))
    dashboard = ThreadingHTTPServer(("127.0.0.1", int(OPTIONS["--dashboard-port"])), Dashboard)
    threading.Thread(target=dashboard.serve_forever).start()
    while True:
        threading.Thread(target=count_in, args=server.accept()[:1]).start()
address, port = OPTIONS["--address"].split(":")
head = socket.create_connection((address, int(port)))
head.send(f"{OWN} {NAME}".encode())
head.recv(1)
