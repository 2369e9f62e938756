"""An S3 server on loopback."""

from contextlib import contextmanager

import boto3
from moto.server import ThreadedMotoServer

CREDENTIALS = "[default]\naws_access_key_id = dummy\naws_secret_access_key = dummy\n"


class Bucket:
    def __init__(self, port):
        self.port = port
        self._client = boto3.client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{port}",
            region_name="us-east-1",
            aws_access_key_id="dummy",
            aws_secret_access_key="dummy",
        )
        self._client.create_bucket(Bucket="corpus")

    def put(self, key, content):
        self._client.put_object(Bucket="corpus", Key=key, Body=content)

    def contents(self):
        keys = (each["Key"] for each in self._client.list_objects_v2(Bucket="corpus").get("Contents", ()))
        return {key: self._client.get_object(Bucket="corpus", Key=key)["Body"].read() for key in keys}

    def delete(self):
        for key in self.contents():
            self._client.delete_object(Bucket="corpus", Key=key)
        self._client.delete_bucket(Bucket="corpus")

    def create(self):
        self._client.create_bucket(Bucket="corpus")


@contextmanager
def serve_bucket():
    """Yields the empty bucket `corpus`."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        bucket = Bucket(server.get_host_and_port()[1])
        yield bucket
        # Servers in one process share their buckets.
        bucket.delete()
    finally:
        server.stop()
