import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.clouds.gcp.driver import Driver


@pytest.fixture
def start_gcp(start_sandbox):
    return lambda **world: start_sandbox({"rack": {"hosts": []}, "gcp": world})


@pytest.fixture
def sandbox(start_gcp):
    return start_gcp()


@pytest.fixture
def fleet(sandbox):
    return Driver()


@pytest.fixture
def serve():
    """A server for replies that the sandbox cannot give. `reply` takes the path and returns the body."""
    servers = []

    def start(reply):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                body = json.dumps(reply(self.path)).encode()
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
