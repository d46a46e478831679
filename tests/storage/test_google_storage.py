"""Datasets at gs:// URLs, against a stand-in on loopback for Google Cloud Storage's XML interface.

A service account signs its own tokens. A user's credentials are traded for a token at a fixed address of Google's,
so no test has those.
"""

import base64
import hashlib
import json
import pickle
import subprocess
from urllib.parse import parse_qs, urlsplit
from xml.sax.saxutils import escape

import pytest

import epifeed
from support.processes import command
from support.rlds import assert_holds
from support.samples import fingerprint, fingerprints, read_all
from support.servers import LOOPBACK, FileServer, free_ports, isolate
from support.writers.rlds import episodes, shards_of, write_rlds
from support.writers.shelf import ARRAYS, LENGTHS
from support.writers.zarrs import write_buffer

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning")

TRAIN = episodes([5, 1, 7])
VAL = episodes([2, 3], first=10)
URL = "gs://robots/oxe/arm"
ACCOUNT = "reader@dummy-project.invalid"
PAGE_ENTRIES = 4


def account_of(request):
    """Whom the request's token names, if it has one."""
    if "Authorization" not in request.headers:
        return None
    claims = request.headers["Authorization"].removeprefix("Bearer ").split(".")[1]
    return json.loads(base64.urlsafe_b64decode(claims + "=="))["iss"]


class Buckets(FileServer):
    """Each folder of the root is a bucket. They are public unless there is a `reader`."""

    reader = None

    def answer(self, request):
        if self.reader and account_of(request) != self.reader:
            return 403 if account_of(request) else 401, {}, b"<Error><Code>AccessDenied</Code></Error>"
        bucket = self.root / request.path.split("/")[1]
        if not bucket.is_dir():
            return 404, {}, b"<Error><Code>NoSuchBucket</Code></Error>"
        return (200, {}, self.listing(bucket, request).encode()) if request.is_listing else super().answer(request)

    def listing(self, bucket, request):
        query = {name: values[0] for name, values in parse_qs(urlsplit(request.target).query).items()}
        prefix = query.get("prefix", "")
        entries = {}
        for file in bucket.rglob("*"):
            key = file.relative_to(bucket).as_posix()
            if not (file.is_file() and key.startswith(prefix)):
                continue
            name, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and "delimiter" in query:
                entries[f"{prefix}{name}/"] = (
                    f"<CommonPrefixes><Prefix>{escape(prefix + name)}/</Prefix></CommonPrefixes>"
                )
            else:
                details = (
                    f'<Size>{file.stat().st_size}</Size><ETag>"{hashlib.sha1(file.read_bytes()).hexdigest()}"</ETag>'
                )
                entries[key] = f"<Contents><Key>{escape(key)}</Key><Generation>1</Generation>{details}</Contents>"
        start = int(query.get("continuation-token", 0))
        end = start + min(PAGE_ENTRIES, int(query.get("max-keys", 1000)))
        page = [entries[key] for key in sorted(entries)[start:end]]
        page.append(f"<IsTruncated>{json.dumps(end < len(entries))}</IsTruncated>")
        if end < len(entries):
            page.append(f"<NextContinuationToken>{end}</NextContinuationToken>")
        return f"<ListBucketResult xmlns='http://doc.s3.amazonaws.com/2006-03-01'>{''.join(page)}</ListBucketResult>"


@pytest.fixture(autouse=True)
def google(tmp_path, monkeypatch):
    """The environment names it, has no credentials of Google's, and leads anywhere else only by a closed port."""
    for version in ["0.9.0", "1.0.0"]:
        write_rlds(tmp_path / "buckets/robots/oxe", {"train": TRAIN, "val": VAL}, version=version)
    closed = f"{LOOPBACK}:{free_ports(1)[0]}"
    with Buckets(tmp_path / "buckets") as server:
        isolate(monkeypatch, f"http://{closed}", tmp_path / "home")
        monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        monkeypatch.setenv("HTTPS_PROXY", f"http://{closed}")
        monkeypatch.setenv("GCE_METADATA_HOST", closed)
        monkeypatch.setenv("GCE_METADATA_IP", closed)
        yield server


@pytest.fixture(scope="module")
def private_key():
    words = ["openssl", "genpkey", "-algorithm", "RSA", "-pkeyopt", "rsa_keygen_bits:2048"]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def credentials(private_key, tmp_path, monkeypatch):
    """The file of a made-up service account, which the environment names."""
    file = tmp_path / "account.json"
    account = {"type": "service_account", "client_email": ACCOUNT, "private_key_id": "1", "private_key": private_key}
    file.write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
    return file


@pytest.mark.parametrize(("suffix", "want"), [("/1.0.0", TRAIN), ("/1.0.0/#val", VAL), ("", TRAIN), ("#val", VAL)])
def test_a_public_bucket_gives_the_episodes_of_the_newest_version(google, suffix, want):
    assert_holds(read_all(URL + suffix), want)
    assert {request.method for request in google.requests} <= {"GET", "HEAD"}
    assert [request.path for request in google.requests if "0.9.0" in request.path and "tfrecord" in request.path] == []


def test_another_format_is_read_through_every_page_of_its_listings(google):
    path = write_buffer(
        google.root / "robots/día 1.zarr", LENGTHS, ARRAYS | {f"x{n}": ARRAYS["action"] for n in range(5)}
    )
    assert fingerprints(epifeed.Loader("gs://robots/día 1.zarr")) == fingerprints(epifeed.Loader(path))
    assert any("continuation-token" in request.target for request in google.requests)


def test_the_emulators_address_needs_no_scheme(google, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"{LOOPBACK}:{google.port}")
    assert_holds(read_all(URL), TRAIN)


def test_commands_mixtures_and_pickles_take_the_url(google):
    path = google.root / "robots/oxe/arm"
    for name in ["inspect", "check", "stats"]:
        far = command(name, f"{URL}#val", "--json").stdout
        assert far.replace(URL, str(path)) == command(name, f"{path}#val", "--json").stdout
    recipe = {"fields": {"action": {"normalize": "min-max"}}, "datasets": [{"path": "arm#val"}, {"path": "arm"}]}
    copy = pickle.loads(pickle.dumps(epifeed.Dataset("gs://robots/oxe", recipe)))
    assert list(map(fingerprint, copy)) == list(map(fingerprint, epifeed.Dataset(path.parent, recipe)))


@pytest.mark.parametrize("state", ["sound", "garbled", "missing"])
def test_a_public_bucket_is_sent_no_credentials_whatever_their_state(google, credentials, state):
    if state == "garbled":
        credentials.write_text("{")
    elif state == "missing":
        credentials.unlink()
    assert_holds(read_all(URL), TRAIN)
    names = {name.lower() for request in google.requests for name in request.headers}
    assert [name for name in names if name.startswith(("authorization", "x-amz"))] == []


def test_a_private_bucket_without_credentials_says_how_to_log_in(google):
    google.reader = ACCOUNT
    with pytest.raises(OSError, match=r"gs://robots.*401.*gcloud auth application-default login.*GOOGLE_APPLICATION"):
        epifeed.Dataset(URL)


@pytest.mark.parametrize("place", ["named", "usual"])
def test_a_private_bucket_is_read_as_the_service_account_after_one_refusal(
    google, credentials, tmp_path, monkeypatch, place
):
    if place == "usual":
        (tmp_path / "home/.config/gcloud").mkdir(parents=True)
        credentials.rename(tmp_path / "home/.config/gcloud/application_default_credentials.json")
        monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    google.reader = ACCOUNT
    assert_holds(read_all(URL, threads=1), TRAIN)
    accounts = list(map(account_of, google.requests))
    assert accounts == [None] + [ACCOUNT] * (len(accounts) - 1)


def test_an_account_that_may_not_read_is_refused_without_its_token(google, credentials):
    google.reader = "another@dummy-project.invalid"
    with pytest.raises(OSError, match=r"gs://robots.*403.*may list and read") as raised:
        epifeed.Dataset(URL)
    assert google.requests[-1].headers["Authorization"].split(".")[-1] not in str(raised.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"type": "dummy-secret"}', "not those of a user or a service account"),
        ("dummy-secret", "not those of a user or a service account"),
        (None, "are missing, as there is no such file"),
    ],
    ids=["other type", "no JSON", "missing"],
)
def test_unusable_credentials_are_named_and_not_quoted(google, credentials, content, cause):
    google.reader = ACCOUNT
    credentials.unlink()
    if content:
        credentials.write_text(content)
    with pytest.raises(OSError, match=cause) as raised:
        epifeed.Dataset(URL)
    assert str(credentials) in str(raised.value)
    assert "dummy-secret" not in str(raised.value)


@pytest.mark.parametrize("url", ["gs://robots/oxe/leg", "gs://robots/oxe/leg#val", "gs://nobody/oxe/arm"])
def test_a_missing_bucket_or_folder_is_named(url):
    with pytest.raises(FileNotFoundError, match=url):
        epifeed.Dataset(url)


def test_a_missing_shard_is_named_with_its_episode(google):
    shards_of(google.root / "robots/oxe/arm/1.0.0")[1].unlink()
    with pytest.raises(FileNotFoundError, match=rf"{URL}/1\.0\.0/arm-train\.tfrecord-00001-of-00002.*episode 2"):
        read_all(URL)
    assert_holds(read_all(URL, {"episodes": [0, 1]}), TRAIN[:2])


def test_a_request_that_fails_once_is_made_again(google):
    faults = ["drop in the body", 503]
    google.fault = lambda request: faults.pop() if faults and "Range" in request.headers else None
    assert_holds(read_all(URL, threads=1), TRAIN)
    assert faults == []


def test_an_outage_while_shards_are_indexed_is_not_kept_as_damage(google, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    google.fault = lambda request: 503 if "tfrecord-00001" in request.path else None
    with pytest.raises(OSError, match="503") as raised:
        epifeed.Dataset(URL)
    assert "damaged" not in str(raised.value)
    google.fault = lambda request: None
    assert_holds(read_all(URL), TRAIN)
