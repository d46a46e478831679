"""Servers on loopback: SeaweedFS for S3, a file server for HTTP and HTTPS, and a proxy. The last two can misbehave.

Test files get the fixtures with `pytest_plugins`, so that they share one SeaweedFS. PYTEST_DONT_REWRITE
"""

import contextlib
import email.utils
import hashlib
import http.client
import http.server
import json
import os
import re
import socket
import ssl
import subprocess
import threading
import time
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import boto3
import botocore.config
import botocore.exceptions
import pytest

from support.writers.shelf import write_shelf

LOOPBACK = "127.0.0.1"
KEY_ID = "DUMMYKEYID0000000001"
SECRET = "dummy-secret-of-the-reader"
OTHER_KEY_ID = "DUMMYKEYID0000000002"
OTHER_SECRET = "dummy-secret-of-the-writer"

# Anyone may read the keys under `PUBLIC`.
BUCKET = "robots"
PUBLIC = "public"


def isolate(patch, endpoint, home):
    """Leaves the environment with dummy keys, a loopback endpoint, and nothing of the user's."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "SSL_CERT_")) or name.lower().endswith("_proxy"):
            patch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_CONFIG_FILE": home / "config",
        "AWS_SHARED_CREDENTIALS_FILE": home / "credentials",
        "NETRC": home / "netrc",
        "HOME": home,
    }
    for name, value in settings.items():
        patch.setenv(name, str(value))


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


class Weed:
    """A SeaweedFS process that keeps its objects in `folder`. Make it in an isolated environment."""

    def __init__(self, folder):
        self.folder = folder
        self.stored = {}
        names = [f"{part}.port{kind}" for part in ["master", "volume", "filer", "s3"] for kind in ["", ".grpc"]]
        self.ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.port = self.ports["s3.port"]
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.client = boto3.session.Session(OTHER_KEY_ID, OTHER_SECRET, region_name="us-east-1").client(
            "s3", endpoint_url=self.url, config=botocore.config.Config(retries={"total_max_attempts": 1}, proxies={})
        )

    def __enter__(self):
        reader, writer = ({"accessKey": k, "secretKey": s} for k, s in [(KEY_ID, SECRET), (OTHER_KEY_ID, OTHER_SECRET)])
        identities = [
            {"name": "reader", "credentials": [reader], "actions": ["Read", "List"]},
            {"name": "writer", "credentials": [writer], "actions": ["Admin", "Read", "List", "Write"]},
            {"name": "anonymous", "actions": [f"Read:{BUCKET}/{PUBLIC}/*", f"List:{BUCKET}/{PUBLIC}/*"]},
        ]
        (self.folder / "identities.json").write_text(json.dumps({"identities": identities}))
        options = {
            **self.ports,
            "ip": LOOPBACK,
            "ip.bind": LOOPBACK,
            "dir": self.folder,
            "master.telemetry": "false",
            "master.peers": "none",  # No election to wait for.
            "master.volumeSizeLimitMB": 256,
            "volume.max": 16,
            "volume.minFreeSpace": 0,
            "s3.config": "identities.json",
            "s3.port.iceberg": 0,
        }
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                ["weed", f"-logdir={self.folder}", "server", "-s3", *(f"-{k}={v}" for k, v in options.items())],
                cwd=self.folder,
                env={"PATH": os.environ["PATH"], "HOME": str(self.folder)},
                stdout=log,
                stderr=log,
            )
        try:
            self._make_bucket()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        for port in self.ports.values():
            for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                left.unlink(missing_ok=True)

    def _make_bucket(self):
        for _ in range(600):
            assert self.process.poll() is None, (self.folder / "log").read_text()
            with contextlib.suppress(botocore.exceptions.BotoCoreError):
                self.client.create_bucket(Bucket=BUCKET)
                return
            time.sleep(0.1)
        raise AssertionError((self.folder / "log").read_text())

    def upload(self, path, key):
        """Copies a file or a folder, and returns its URL. A new server takes no object for its first 15 seconds."""
        path = Path(path)
        files = {f"{key}/{file.relative_to(path)}": file for file in path.rglob("*") if file.is_file()}
        for name, file in (files if path.is_dir() else {key: path}).items():
            if self.stored.get(name) != (body := file.read_bytes()):
                self.client.put_object(Bucket=BUCKET, Key=name, Body=body)
                self.stored[name] = body
        return f"s3://{BUCKET}/{key}"


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes
    status: int = 0
    size: int = 0  # Of the answer's body.

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def is_listing(self):
        return "list-type=2" in self.target


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # Clients hang up, and refuse certificates, on purpose.
        with contextlib.suppress(OSError, http.client.HTTPException):
            super().handle()

    def serve(self):
        owner = self.server.owner
        given = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, given)
        owner.requests.append(request)
        fault = owner.fault(request)
        if fault in ("drop", "stall"):
            self.hang_up(fault == "stall")
            return
        if isinstance(fault, int):
            fault = fault, {}, b""
        status, headers, body = fault if isinstance(fault, tuple) else owner.answer(request)
        request.status = status
        request.size = 0 if self.command == "HEAD" else len(body)
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if fault in ("drop in the body", "stall in the body"):
            self.wfile.write(body[: request.size // 2])
            self.hang_up(fault == "stall in the body")
        elif headers.get("Transfer-Encoding") == "chunked" and self.command != "HEAD":
            self.wfile.write((b"%x\r\n%s\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n")
        else:
            self.wfile.write(body[: request.size])

    do_GET = do_HEAD = do_POST = do_PUT = do_PROPFIND = serve

    def hang_up(self, after_the_client):
        if after_the_client:
            self.server.owner.stalled.set()
            self.rfile.read(1)
        self.close_connection = True

    def log_message(self, *_):
        pass


class _Listener(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def get_request(self):
        connection, address = super().get_request()
        if self.owner.tls:
            connection = self.owner.tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        self.owner.connections.append(connection)
        return connection, address


class Server:
    """Records its `requests`. `fault` maps each to None for the right answer, or else to what happens in its place:

    a status; a status, headers and a body; "drop", "drop in the body", "stall" or "stall in the body".
    A header whose value is None is left out.
    """

    def __init__(self, tls=None):
        self.tls = tls
        self.port = 0
        self.listener = None
        self.requests = []
        self.connections = []
        self.stalled = threading.Event()
        self.fault = lambda request: None

    def answer(self, request):
        return 404, {}, b""

    def start(self):
        """After `die`, on the same port."""
        self.listener = _Listener((LOOPBACK, self.port), _Handler)
        self.listener.owner = self
        self.port = self.listener.server_port
        self.url = f"{'https' if self.tls else 'http'}://{LOOPBACK}:{self.port}"
        threading.Thread(target=self.listener.serve_forever, args=[0.01], daemon=True).start()
        return self

    def die(self, *_):
        """Breaks every connection and refuses new ones."""
        if self.listener:
            self.listener.shutdown()
            self.listener.server_close()
            self.listener = None
        while self.connections:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self.connections.pop(), socket.SHUT_RDWR)

    __enter__ = start
    __exit__ = die


class FileServer(Server):
    """Serves a folder as static hosts do: ranges and entity tags, but no listings."""

    def __init__(self, root, tls=None):
        super().__init__(tls)
        self.root = root
        self.ranges = True
        self.longest_range = None
        self.tags = True

    def publish(self, path):
        return f"{self.url}/{quote(Path(path).relative_to(self.root).as_posix())}"

    def answer(self, request):
        file = self.root / request.path.lstrip("/")
        if request.method not in ("GET", "HEAD"):
            return 405, {}, b""
        if not file.is_file():
            return 404, {}, b"Not found"
        body = file.read_bytes()
        headers = {"Last-Modified": email.utils.formatdate(file.stat().st_mtime, usegmt=True)}
        if self.tags:
            headers["ETag"] = f'"{hashlib.sha1(body).hexdigest()}"'
            if request.headers.get("If-Match", "*") not in ("*", headers["ETag"]):
                return 412, {}, b""
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", ""))
        if not (asked and self.ranges):
            return 200, headers, body
        first, last = asked.groups()
        span = range(len(body))[
            slice(int(first), int(last) + 1 if last else None) if first else slice(-int(last), None)
        ]
        span = span[: self.longest_range]
        if not span:
            return 416, {"Content-Range": f"bytes */{len(body)}"}, b""
        headers["Content-Range"] = f"bytes {span[0]}-{span[-1]}/{len(body)}"
        return 206, headers, body[span.start : span.stop]


class Proxy(Server):
    """Passes requests to a port. The `Host` header stays, so signatures hold, unless `unsign` takes them off."""

    def __init__(self, upstream):
        super().__init__()
        self.upstream = upstream
        self.unsign = False

    def answer(self, request):
        dropped = ("authorization", "x-amz-") if self.unsign else ()
        headers = {name: value for name, value in request.headers.items() if not name.lower().startswith(dropped)}
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, self.upstream)) as connection:
            connection.request(request.method, request.target, request.body or None, headers)
            response = connection.getresponse()
            kept = {name: value for name, value in response.getheaders() if name != "Transfer-Encoding"}
            return response.status, kept, response.read()


def make_authority(folder):
    """Returns the file of a new authority, and a server's context with a certificate from it for loopback."""

    def certify(name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        words = ["openssl", "req", "-x509", "-days", "2", "-subj", f"/CN={name}", "-out", f"{name}.pem", *key, *options]
        subprocess.run(words, cwd=folder, capture_output=True, check=True)

    certify("authority")
    extensions = ["-addext", f"subjectAltName=IP:{LOOPBACK}", "-addext", "basicConstraints=critical,CA:FALSE"]
    certify("server", "-CA", "authority.pem", "-CAkey", "authority.key", *extensions)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    return folder / "authority.pem", context


@pytest.fixture(scope="session")
def weed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weed")
    with contextlib.ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch, Server() as nothing:
            isolate(patch, nothing.url, folder)
            started = stack.enter_context(Weed(folder))
        yield started


@pytest.fixture
def s3(weed, monkeypatch, tmp_path_factory):
    """A proxy before SeaweedFS, which the environment names as the endpoint."""
    with Proxy(weed.port) as proxy:
        isolate(monkeypatch, proxy.url, tmp_path_factory.mktemp("home"))
        proxy.publish = lambda path: weed.upload(path, path.relative_to(tmp_path_factory.getbasetemp()).as_posix())
        yield proxy


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return make_authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def web(s3, authority, monkeypatch, tmp_path_factory):
    """Serves all temporary files of the tests by HTTPS, with a certificate that the environment trusts."""
    monkeypatch.setenv("SSL_CERT_FILE", str(authority[0]))
    with FileServer(tmp_path_factory.getbasetemp(), authority[1]) as server:
        yield server


@pytest.fixture(params=["s3", "https"])
def remote(request, s3, web):
    """Either server. Its `publish` makes the present state of a file or folder readable, and returns the URL."""
    return s3 if request.param == "s3" else web


@pytest.fixture(scope="session")
def shelf(weed, tmp_path_factory):
    return write_shelf(tmp_path_factory.mktemp("shelf"))
