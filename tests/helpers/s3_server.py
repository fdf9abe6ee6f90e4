"""moto's S3 server on loopback, in the test's own process, with a hook before each request."""

import logging
import os
import threading
from contextlib import contextmanager

import pytest

SECRET = "dummy-secret-key"


class Bucket:
    def __init__(self, server):
        self.server, self.client, self.name = server, server.client, f"bucket-{os.urandom(4).hex()}"
        self.url = f"s3://{self.name}"
        self.client.create_bucket(Bucket=self.name)

    def put(self, key, data):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends

        s3_backends[DEFAULT_ACCOUNT_ID]["aws"].put_object(self.name, key, data)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def keys(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [each["Key"] for page in pages for each in page.get("Contents", ())]

    def uploads(self):
        return self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])


class Server:
    def __init__(self):
        from moto.server import create_backend_app

        self._app, self._one_at_a_time = create_backend_app("s3"), threading.RLock()
        self.requests = []
        self.refuses = None  # Called with a request's method and path. True turns it down.

    def __call__(self, environ, respond):
        request = environ["REQUEST_METHOD"], f"{environ['PATH_INFO']}?{environ['QUERY_STRING']}"
        with self._one_at_a_time:
            self.requests.append(request)
            if self.refuses and self.refuses(*request):
                respond("403 Forbidden", [("Connection", "close")])
                body = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
                return [] if request[0] == "HEAD" else [body]
            return list(self._app(environ, respond))


@contextmanager
def serving(app):
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


@pytest.fixture(scope="module")
def s3_server():
    """Workers and scripts take these variables from this process, so no client looks anywhere else."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("NO_PROXY", "127.0.0.1")
        with serving(server := Server()) as server.endpoint:
            import boto3

            patch.setenv("AWS_ENDPOINT_URL", server.endpoint)
            server.client = boto3.Session().client("s3", endpoint_url=server.endpoint)
            yield server


@pytest.fixture
def bucket(s3_server):
    s3_server.requests.clear()
    yield Bucket(s3_server)
    s3_server.refuses = None
