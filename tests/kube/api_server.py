"""A real API server and its etcd on loopback, with RBAC. No controller runs, so objects stay as written."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.polling import eventually

USERS = {"admin": "system:masters", "reader": "", "nodes-only": "", "no-rights": ""}


def token_of(user):
    return f"secret-of-{user}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def self_signed(user):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={user}")
    now, day, pem = datetime.now(UTC), timedelta(days=1), serialization.Encoding.PEM
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    private = key.private_bytes(
        pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    return made.sign(key, hashes.SHA256()).public_bytes(pem), private


class ApiServer:
    def __init__(self, folder):
        self.port, self.etcd = free_port(), f"http://127.0.0.1:{free_port()}"
        self.url, self.certificate = f"https://127.0.0.1:{self.port}", folder / "apiserver.crt"
        self.cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        self.reader_certificate, self.reader_key = self_signed("reader")
        self._session = requests.Session()
        self._session.headers["Authorization"] = f"Bearer {token_of('admin')}"

    def send(self, method, path, body=None):
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        answer = self._session.request(
            method, self.url + path, json=body, headers=headers, verify=self.certificate, timeout=30
        )
        assert answer.ok, answer.text
        return answer

    def is_ready(self):
        with suppress(OSError, AssertionError):
            return self.send("GET", "/readyz") and self.send("GET", "/api/v1/namespaces/default")

    def add_pod(self, pod):
        pods = "/api/v1/namespaces/default/pods"
        self.send("POST", pods, pod)
        self.send("PATCH", f"{pods}/{pod['metadata']['name']}/status", {"status": pod["status"]})

    def let_list(self, user, *resources):
        rbac, metadata = "/apis/rbac.authorization.k8s.io/v1", {"name": user}
        rules = [{"apiGroups": [""], "resources": resources, "verbs": ["list"]}]
        self.send("POST", f"{rbac}/clusterroles", {"metadata": metadata, "rules": rules})
        binding = {"roleRef": {"kind": "ClusterRole", **metadata}, "subjects": [{"kind": "User", **metadata}]}
        self.send("POST", f"{rbac}/clusterrolebindings", {"metadata": metadata, **binding})

    def expire_page_tokens(self):
        made = self.send("POST", "/api/v1/namespaces", {"metadata": {"generateName": "newer-"}}).json()
        compaction = {"revision": made["metadata"]["resourceVersion"], "physical": True}
        requests.post(f"{self.etcd}/v3/kv/compaction", json=compaction, timeout=30).raise_for_status()


@contextmanager
def running(folder):
    server, peer = ApiServer(folder), f"http://127.0.0.1:{free_port()}"
    (folder / "tokens").write_text("".join(f"{token_of(u)},{u},{u},{group}\n" for u, group in USERS.items()))
    (folder / "signing.key").write_bytes(server.reader_key)
    (folder / "clients.crt").write_bytes(server.reader_certificate)
    commands = {
        "etcd": f"""--data-dir=etcd --listen-client-urls={server.etcd} --advertise-client-urls={server.etcd}
            --listen-peer-urls={peer} --initial-advertise-peer-urls={peer}
            --initial-cluster=default={peer}""",
        # Without its cache, it reads each page from etcd, where a page's token can be made to expire.
        "kube-apiserver": f"""--etcd-servers={server.etcd} --watch-cache=false --cert-dir=.
            --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={server.port}
            --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24
            --token-auth-file=tokens --client-ca-file=clients.crt
            --authorization-mode=RBAC --service-account-issuer={server.url}
            --service-account-key-file=signing.key --service-account-signing-key-file=signing.key
            --disable-admission-plugins=ServiceAccount,TaintNodesByCondition""",
    }
    with ExitStack() as stack:
        for program, options in commands.items():
            log = stack.enter_context((folder / f"{program}.log").open("w"))
            command = [Path(os.environ["KUBERNETES_BIN"], program), *options.split()]
            process = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))
            stack.callback(process.kill)
        eventually(lambda: process.poll() is not None or server.is_ready())
        assert process.poll() is None, (folder / "kube-apiserver.log").read_text()
        yield server
