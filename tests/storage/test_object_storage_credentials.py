"""Where credentials come from, and that they show nowhere."""

import base64
import json
import os
import pickle
import re
import shlex
import traceback
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from numpy.testing import assert_array_equal

import epifeed
from epifeed.compat.diffusion_policy import ReplayBuffer
from support.processes import command, run_python
from support.samples import read_all
from support.servers import BUCKET, KEY_ID, LOOPBACK, OTHER_KEY_ID, OTHER_SECRET, PUBLIC, SECRET, Proxy, Server
from support.writers.shelf import ARRAYS

pytest_plugins = ["support.servers"]
pytestmark = pytest.mark.usefixtures("s3")

TOKEN = "dummy-session-token"
USER = "dummy-user"
PASSWORD = "dummy-password"
LOGIN = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
HIDDEN = [KEY_ID, SECRET, OTHER_KEY_ID, OTHER_SECRET, TOKEN, USER, PASSWORD, LOGIN]
KEYS = f"aws_access_key_id = {OTHER_KEY_ID}\naws_secret_access_key = {OTHER_SECRET}\n"
WRONG_KEYS = "aws_access_key_id = NOBODY\naws_secret_access_key = nothing\n"
EXPIRY = "2999-01-01T00:00:00Z"


def write_setting(variable, text):
    Path(os.environ[variable]).write_text(text)


def assert_reads(url):
    assert_array_equal(read_all(url)["image"], ARRAYS["image"])


def signers(server):
    """The key id, region and token of the requests; None for one that is not signed."""
    found = [
        (re.search(r"Credential=(\w+)/\d+/([\w-]+)/", r.headers["Authorization"] or ""), r) for r in server.requests
    ]
    return {match and (*match.groups(), request.headers["X-Amz-Security-Token"]) for match, request in found}


def shown(*texts):
    return [secret for secret in HIDDEN for text in texts if secret in str(text)]


def failure(url, status=1):
    """All that Python and the command say about a dataset that cannot be opened."""
    with pytest.raises(epifeed.Error) as caught:
        epifeed.Dataset(url)
    done = command("inspect", url, status=status)
    return "".join([*traceback.format_exception(caught.value), repr(caught.value), done.stdout, done.stderr])


@pytest.fixture(scope="module")
def private(weed, shelf):
    return weed.upload(shelf / "v2.zarr", "private/buffer.zarr")


@pytest.fixture(scope="module")
def public(weed, shelf):
    return weed.upload(shelf / "v2.zarr", f"{PUBLIC}/buffer.zarr")


@pytest.fixture
def keyless(s3, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


def test_keys_in_the_environment_come_before_those_in_files(s3, private):
    write_setting("AWS_SHARED_CREDENTIALS_FILE", f"[default]\n{KEYS}aws_session_token = {TOKEN}\n")
    assert_reads(private)
    assert signers(s3) == {(KEY_ID, "us-east-1", None)}


@pytest.mark.parametrize("names", [["AWS_REGION", "AWS_DEFAULT_REGION"], ["AWS_DEFAULT_REGION"], []])
def test_the_region_comes_from_the_environment_or_else_the_profile(s3, private, monkeypatch, names):
    write_setting("AWS_CONFIG_FILE", "[default]\nregion = eu-west-1\n")
    for name, region in zip(names, ["eu-west-2", "eu-west-3"], strict=False):
        monkeypatch.setenv(name, region)
    assert_reads(private)
    assert signers(s3) == {(KEY_ID, "eu-west-2" if names else "eu-west-1", None)}


def test_the_endpoint_for_s3_comes_before_the_general_one_and_the_profiles(s3, weed, private, monkeypatch):
    write_setting("AWS_CONFIG_FILE", f"[default]\nendpoint_url = {s3.url}\n")
    with Proxy(weed.port) as other:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", other.url)
        assert_reads(private)
    assert s3.requests == []


@pytest.mark.usefixtures("keyless")
@pytest.mark.parametrize(
    ("variable", "profile", "text"),
    [
        ("AWS_SHARED_CREDENTIALS_FILE", None, f"# Mine\n[lab]\n{WRONG_KEYS}\n[default]\n{KEYS}"),
        ("AWS_SHARED_CREDENTIALS_FILE", "lab", f"[lab]\n{KEYS}[default]\n{WRONG_KEYS}".replace("\n", "\r\n")),
        ("AWS_CONFIG_FILE", "lab", f"[profile lab]\ns3 =\n  addressing_style = path\n{KEYS}[default]\n{WRONG_KEYS}"),
    ],
    ids=["default", "named", "config"],
)
def test_keys_come_from_the_profile(s3, private, monkeypatch, variable, profile, text):
    write_setting(variable, text)
    if profile:
        monkeypatch.setenv("AWS_PROFILE", profile)
    assert_reads(private)
    assert signers(s3) == {(OTHER_KEY_ID, "us-east-1", None)}


@pytest.mark.usefixtures("keyless")
def test_the_files_are_in_the_home_folder_by_default(s3, private, monkeypatch):
    monkeypatch.delenv("AWS_SHARED_CREDENTIALS_FILE")
    monkeypatch.delenv("AWS_CONFIG_FILE")
    (folder := Path.home() / ".aws").mkdir()
    (folder / "credentials").write_text(f"[default]\n{KEYS}")
    (folder / "config").write_text("[default]\nregion=ap-south-1\n")
    assert_reads(private)
    assert signers(s3) == {(OTHER_KEY_ID, "ap-south-1", None)}


@pytest.mark.usefixtures("keyless")
def test_a_profile_that_is_not_there_is_named(s3, public, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "lab")
    with pytest.raises(ValueError, match="lab"):
        epifeed.Dataset(public)


def test_a_session_token_is_sent(s3, public, monkeypatch):
    s3.unsign = True  # SeaweedFS takes no token that it did not issue.
    monkeypatch.setenv("AWS_SESSION_TOKEN", TOKEN)
    assert_reads(public)
    assert signers(s3) == {(KEY_ID, "us-east-1", TOKEN)}


@pytest.mark.usefixtures("keyless", "web")
def test_a_web_identity_is_exchanged_for_keys(s3, public, authority, monkeypatch, tmp_path):
    keys = {"AccessKeyId": OTHER_KEY_ID, "SecretAccessKey": OTHER_SECRET, "SessionToken": TOKEN, "Expiration": EXPIRY}
    answer = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
    for name in ["Credentials", "AssumeRoleWithWebIdentityResult", "AssumeRoleWithWebIdentityResponse"]:
        answer = f"<{name}>{answer}</{name}>"
    (tmp_path / "identity").write_text(PASSWORD)
    with Server(authority[1]) as sts:
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", sts.url)
        monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "identity"))
        monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::000000000000:role/dummy")
        sts.fault = lambda request: 403
        assert shown(failure(public)) == []
        s3.unsign = True
        sts.fault = lambda request: (200, {}, answer.encode())
        assert_reads(public)
    last = sts.requests[-1]
    assert parse_qs(urlsplit(last.target).query or last.body.decode())["WebIdentityToken"] == [PASSWORD]
    assert signers(s3) == {(OTHER_KEY_ID, "us-east-1", TOKEN)}


@pytest.mark.usefixtures("keyless")
def test_a_containers_agent_gives_keys(s3, public, monkeypatch, tmp_path):
    keys = {"AccessKeyId": OTHER_KEY_ID, "SecretAccessKey": OTHER_SECRET, "Token": TOKEN, "Expiration": EXPIRY}
    (tmp_path / "authorization").write_text(PASSWORD)
    with Server() as agent:
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{agent.url}/keys")
        monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(tmp_path / "authorization"))
        s3.unsign = True
        agent.fault = lambda request: (200, {}, json.dumps(keys).encode())
        assert_reads(public)
    assert {request.headers["Authorization"] for request in agent.requests} == {PASSWORD}
    assert signers(s3) == {(OTHER_KEY_ID, "us-east-1", TOKEN)}


@pytest.mark.usefixtures("keyless")
def test_without_credentials_public_objects_are_read_and_others_are_refused(s3, public, private):
    assert_reads(public)
    with pytest.raises(OSError, match=f"{private}.*credentials"):
        epifeed.Dataset(private)
    assert signers(s3) == {None}


def test_signing_can_be_turned_off(s3, public, monkeypatch):
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    assert_reads(public)
    assert signers(s3) == {None}


def test_an_open_dataset_keeps_its_keys_when_a_later_one_has_others(s3, private, monkeypatch):
    data = epifeed.Dataset(private)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", OTHER_SECRET)
    with pytest.raises(OSError, match=private):
        epifeed.Dataset(private)
    assert_array_equal(data[25]["image"], ARRAYS["image"][25])


def test_an_open_dataset_never_reads_another_endpoints_bucket_of_the_same_name(weed, private, monkeypatch):
    data = epifeed.Dataset(private)
    with Proxy(weed.port) as other:
        monkeypatch.setenv("AWS_ENDPOINT_URL", other.url)
        epifeed.Dataset(private)
        assert other.requests
        other.requests.clear()
        assert_array_equal(data[25]["image"], ARRAYS["image"][25])
    assert other.requests == []


def test_a_forked_worker_keeps_the_endpoint_and_keys_of_its_dataset(s3, weed, private):
    script = """
        import os, sys, epifeed
        url, later_endpoint = sys.argv[1:]
        data = epifeed.Dataset(url)
        os.environ["AWS_ENDPOINT_URL"] = later_endpoint
        epifeed.Dataset(url)
        os.environ["AWS_SECRET_ACCESS_KEY"] = "wrong"
        if os.fork() == 0:
            print(data[25]["image"].sum(), flush=True)
            os._exit(0)
        os.wait()
    """
    with Proxy(weed.port) as later:
        assert int(run_python(script, private, later.url)) == ARRAYS["image"][25].sum()
    chunk = f"/image/{25 // 7}."
    assert [any(chunk in request.path for request in server.requests) for server in (s3, later)] == [True, False]


@pytest.mark.parametrize("opener", [ReplayBuffer.create_from_path, ReplayBuffer.copy_from_path])
def test_a_drop_in_takes_the_keys_that_hold_when_it_is_opened(s3, private, monkeypatch, opener):
    assert_reads(private)
    s3.requests.clear()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", OTHER_KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", OTHER_SECRET)
    assert_array_equal(opener(private)["action"][:], ARRAYS["action"])
    assert signers(s3) == {(OTHER_KEY_ID, "us-east-1", None)}


@pytest.mark.usefixtures("keyless")
def test_a_stale_token_is_not_mixed_with_a_profiles_keys(s3, private, monkeypatch):
    write_setting("AWS_SHARED_CREDENTIALS_FILE", f"[default]\n{KEYS}")
    monkeypatch.setenv("AWS_SESSION_TOKEN", TOKEN)
    assert_reads(private)
    assert signers(s3) == {(OTHER_KEY_ID, "us-east-1", None)}


@pytest.mark.usefixtures("keyless")
def test_a_profile_that_needs_another_service_is_refused_with_a_remedy(public):
    write_setting("AWS_CONFIG_FILE", "[default]\nsso_session = lab\n")
    with pytest.raises(ValueError, match="export-credentials"):
        epifeed.Dataset(public)


def issued(token="Token"):
    return {"AccessKeyId": OTHER_KEY_ID, "SecretAccessKey": OTHER_SECRET, token: TOKEN, "Expiration": EXPIRY}


@pytest.mark.usefixtures("keyless")
@pytest.mark.parametrize("names", [["AWS_DEFAULT_PROFILE"], ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]])
def test_either_variable_names_the_profile(private, monkeypatch, names):
    write_setting("AWS_SHARED_CREDENTIALS_FILE", f"[default]\n{WRONG_KEYS}[lab]\n{KEYS}")
    for name, profile in zip(names, ["lab", "default"], strict=False):
        monkeypatch.setenv(name, profile)
    assert_reads(private)


@pytest.mark.usefixtures("keyless")
def test_a_process_gives_keys_and_runs_once(s3, public, tmp_path):
    s3.unsign = True
    (tmp_path / "my keys").write_text(json.dumps({"Version": 1, **issued("SessionToken")}))
    script = f"cd {tmp_path} && echo >> runs && cat 'my keys'"
    write_setting("AWS_CONFIG_FILE", f"[default]\ncredential_process = sh -c\n  {shlex.quote(script)}\n")
    assert_reads(public)
    assert signers(s3) == {(OTHER_KEY_ID, "us-east-1", TOKEN)}
    assert (tmp_path / "runs").read_text() == "\n"


@pytest.mark.usefixtures("keyless")
@pytest.mark.parametrize("status", [0, 1])
def test_a_process_that_gives_no_keys_is_named_and_not_quoted(public, status):
    script = f"echo {OTHER_SECRET}; echo {TOKEN} >&2; exit {status}"
    write_setting("AWS_CONFIG_FILE", f"[default]\ncredential_process = sh -c {shlex.quote(script)}\n")
    said = failure(public)
    assert "credential_process" in said
    assert shown(said) == []


@pytest.mark.usefixtures("keyless")
def test_a_role_is_assumed_with_the_keys_of_its_source_profile(s3, public, monkeypatch):
    s3.unsign = True
    answer = "".join(f"<{name}>{value}</{name}>" for name, value in issued("SessionToken").items())
    for name in ["Credentials", "AssumeRoleResult", "AssumeRoleResponse"]:
        answer = f"<{name}>{answer}</{name}>"
    role = "arn:aws:iam::000000000000:role/dummy"
    write_setting("AWS_CONFIG_FILE", f"[default]\nrole_arn = {role}\nsource_profile = me\nexternal_id = lab\n")
    write_setting("AWS_SHARED_CREDENTIALS_FILE", f"[me]\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}")
    with Server() as sts:
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", sts.url)
        sts.fault = lambda request: (200, {}, answer.encode())
        assert_reads(public)
    form = parse_qs(sts.requests[0].body.decode())
    assert [form[name] for name in ["Action", "RoleArn", "ExternalId"]] == [["AssumeRole"], [role], ["lab"]]
    assert signers(sts) == {(KEY_ID, "us-east-1", None)}
    assert signers(s3) == {(OTHER_KEY_ID, "us-east-1", TOKEN)}


@pytest.mark.usefixtures("keyless")
def test_a_loop_of_source_profiles_is_refused(public):
    write_setting("AWS_CONFIG_FILE", "[default]\nrole_arn = dummy\nsource_profile = default\n")
    with pytest.raises(ValueError, match="loop"):
        epifeed.Dataset(public)


@pytest.mark.usefixtures("keyless")
@pytest.mark.parametrize("token", [PASSWORD, None])
def test_an_agent_needs_no_file_with_a_token_and_renews_keys_that_expire_early(s3, public, monkeypatch, token):
    s3.unsign = True
    with Server() as agent:
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{agent.url}/keys")
        if token:
            monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN", token)
        agent.fault = lambda request: (200, {}, json.dumps(issued()).encode())
        expired = 400, {}, b"<Error><Code>ExpiredToken</Code></Error>"
        s3.fault = lambda request: expired if len(agent.requests) < 2 else None
        assert_reads(public)
    assert [request.headers["Authorization"] for request in agent.requests] == [token, token]


@pytest.mark.parametrize("code", ["ExpiredToken", "InvalidAccessKeyId", "RequestTimeTooSkewed"])
def test_the_code_of_a_refusal_is_named(s3, private, code):
    body = f"<Error><Code>{code}</Code><Token>{TOKEN}</Token></Error>".encode()
    s3.fault = lambda request: (400 if code == "ExpiredToken" else 403, {}, body)
    said = failure(private)
    assert code in said
    assert shown(said) == []


@pytest.mark.parametrize(
    "answer",
    [(301, {"x-amz-bucket-region": "eu-west-1"}, b""), (400, {}, b"<Error><Region>eu-west-1</Region></Error>")],
    ids=["301", "400"],
)
def test_the_region_that_the_server_names_is_kept(s3, private, answer):
    s3.fault = lambda request: None if "/eu-west-1/" in request.headers["Authorization"] else answer
    assert_reads(private)
    assert sum(request.status == answer[0] for request in s3.requests) <= 2


def test_the_services_section_comes_before_the_profiles_endpoint(s3, private, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    with Server() as general:
        profile = f"[default] # Mine\nendpoint_url = {general.url}\nservices = lab\ns3 =\n  region = nowhere\n"
        write_setting("AWS_CONFIG_FILE", f"{profile}[services lab]\ns3 =\n  ; Ours\n  endpoint_url = {s3.url}\n")
        assert_reads(private)
    assert general.requests == []
    assert signers(s3) == {(KEY_ID, "us-east-1", None)}


def test_the_profile_gives_the_authorities_and_the_attempts(private, authority, monkeypatch):
    write_setting("AWS_CONFIG_FILE", f"[default]\nca_bundle = {authority[0]}\nmax_attempts = 2\n")
    with Server(authority[1]) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        server.fault = lambda request: 503
        with pytest.raises(OSError, match="503"):
            epifeed.Dataset(private)
    assert len(server.requests) == 2


def test_quotes_in_netrc_are_no_part_of_a_value(shelf, web):
    write_setting("NETRC", f'machine {LOOPBACK} login "a b" # Mine\npassword "c \\"d\\""\n')
    assert_reads(web.publish(shelf / "v2.zarr"))
    login = base64.b64encode(b'a b:c "d"').decode()
    assert {request.headers["Authorization"] for request in web.requests} == {f"Basic {login}"}


@pytest.mark.parametrize("named", [True, False], ids=["NETRC", "home"])
def test_a_hosts_login_comes_from_netrc(shelf, web, monkeypatch, named):
    url = web.publish(shelf / "v2.zarr")
    web.fault = lambda request: None if request.headers["Authorization"] == f"Basic {LOGIN}" else 401
    with pytest.raises(OSError, match="netrc"):
        epifeed.Dataset(url)
    file = Path(os.environ["NETRC"]) if named else Path.home() / ".netrc"
    file.write_text(
        f"machine other.invalid login a password b\nmachine {LOOPBACK}\n login {USER}\n password {PASSWORD}"
    )
    if not named:
        monkeypatch.delenv("NETRC")
    assert_reads(url)


def test_a_host_gets_neither_aws_keys_nor_another_hosts_login(shelf, web):
    write_setting("NETRC", f"machine other.invalid login {USER} password {PASSWORD}\ndefault login a password b\n")
    assert_reads(web.publish(shelf / "v2.zarr"))
    assert {request.headers["Authorization"] for request in web.requests} == {None}


def test_redirects_are_followed_and_the_login_stays_behind(shelf, web, authority):
    write_setting("NETRC", f"machine {LOOPBACK} login {USER} password {PASSWORD}\n")
    with Server(authority[1]) as front:
        front.fault = lambda request: (302, {"Location": f"{web.url}{request.target}?signature={TOKEN}"}, b"")
        url = web.publish(shelf / "v2.zarr").replace(web.url, front.url)
        assert_reads(url)
        assert {request.headers["Authorization"] for request in web.requests} == {None}
        web.fault = lambda request: 403
        assert shown(failure(url)) == []


@pytest.mark.parametrize(
    "form", ["https://{login}@{host}/x", "https://{host}/x?key={token}", "s3://{login}@{bucket}/x"]
)
def test_a_url_with_a_secret_is_refused_and_not_echoed(s3, web, tmp_path, form):
    url = form.format(login=f"{USER}:{PASSWORD}", host=f"{LOOPBACK}:{web.port}", token=TOKEN, bucket=BUCKET)
    assert shown(failure(url, status=2)) == []
    with pytest.raises(epifeed.Error) as caught:
        epifeed.Loader(tmp_path, {"datasets": [{"path": url}]})
    assert shown(caught.value) == []
    assert web.requests == s3.requests == []


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"])
def test_wrong_credentials_are_refused_and_not_shown(private, monkeypatch, variable):
    monkeypatch.setenv(variable, TOKEN)
    said = failure(private)
    assert private in said
    assert shown(said) == []


@pytest.mark.parametrize("status", [400, 403, 404, 500])
def test_a_server_that_echoes_the_request_gets_no_secret_into_an_error(shelf, remote, monkeypatch, status):
    """S3 does so when a signature or token is wrong."""
    monkeypatch.setenv("AWS_SESSION_TOKEN", TOKEN)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    write_setting("NETRC", f"machine {LOOPBACK} login {USER} password {PASSWORD}\n")
    echo = "<Error><Code>InvalidToken</Code><Message>{}</Message></Error>"
    remote.fault = lambda request: (status, {}, echo.format(request.headers).encode())
    assert shown(failure(remote.publish(shelf / "v2.zarr"))) == []
    assert shown(remote.requests[0].headers) != []


def test_a_key_that_no_header_can_hold_is_an_error_that_does_not_show_it(private, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", f"{TOKEN}\nmore")
    said = failure(private, status=2)
    assert "line break" in said
    assert shown(said) == []


def test_nothing_that_is_printed_or_saved_holds_a_secret(private, tmp_path, monkeypatch):
    monkeypatch.setenv("EPIFEED_CACHE_DIR", str(tmp_path))
    recipe = {"fields": {"action": {"normalize": "min-max"}}}
    loader = epifeed.Loader(private, recipe)
    data = epifeed.Dataset(private, recipe)
    said = [repr(loader), repr(data), loader.state_dict(), loader.recipe, pickle.dumps(loader), pickle.dumps(data)]
    for words in [
        ["inspect", "--json"],
        ["check"],
        ["stats", "--out", tmp_path / "stats.json"],
        ["bench", "--epochs", 1],
    ]:
        done = command(words[0], private, *words[1:])
        said += [done.stdout, done.stderr]
    command("convert", private, tmp_path / "copy.zarr")
    assert shown(*said, *(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())) == []
