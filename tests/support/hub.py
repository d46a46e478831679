"""A stand-in on loopback for the Hugging Face Hub, and the folders that its clients download into.

Test files get the fixtures with `pytest_plugins`. PYTEST_DONT_REWRITE
"""

import hashlib
import json
import os
import secrets
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import pytest

from support.servers import FileServer, isolate
from support.writers.lerobot import write_lerobot

TOKEN = "hf_dummy_token_of_the_reader"
NAME = "lab/pick"
URL = f"hf://datasets/{NAME}"
# Git holds these itself. Any other file is a large one, which the file server has.
SMALL_ENDINGS = (".json", ".jsonl", ".zarray", ".zattrs", ".zgroup", ".zmetadata")


@dataclass(frozen=True)
class Blob:
    size: int
    git_hash: str
    sha256: str | None  # Only a large file has one.

    @property
    def name(self):
        return self.sha256 or self.git_hash


@dataclass
class Repository:
    access: str = "public"  # Or else "gated" or "private", which only `TOKEN` may read.
    commits: dict = field(default_factory=dict)  # Each maps paths to blobs.
    refs: dict = field(default_factory=dict)


def refusal(status, code=None):
    return status, {"X-Error-Code": code}, b'{"error": "Refused."}'


def query_of(request):
    return dict(parse_qsl(urlsplit(request.target).query))


def is_resolve(request):
    return "/resolve/" in request.path


def is_tree(request):
    return "/tree/" in request.path


class BlobServer(FileServer):
    """Serves signed addresses. As on the Hub, one that was asked for with a range is good for that range alone."""

    def __init__(self, root):
        super().__init__(root)
        self.ranges_by_signature = {}

    def sign(self, blob, request):
        signature = secrets.token_hex(8)
        self.ranges_by_signature[signature] = request.headers.get("Range")
        return f"/signed/{blob.name}?Signature={signature}"

    def expire(self):
        self.ranges_by_signature.clear()

    def answer(self, request):
        if self.ranges_by_signature.get(query_of(request).get("Signature"), "") in (None, request.headers.get("Range")):
            return super().answer(replace(request, target=request.target.removeprefix("/signed")))
        return 403, {}, f"Refused: {request.target}".encode()


class Hub(FileServer):
    """Its `files` are a second server. With `serves_large_files`, their addresses are on its own host."""

    def __init__(self, root):
        super().__init__(root)
        self.files = BlobServer(root)
        self.repositories = {}
        self.new_names = {}
        self.page_entries = 1000
        self.serves_large_files = False

    def __enter__(self):
        self.files.start()
        return self.start()

    def __exit__(self, *_):
        self.files.die()
        self.die()

    def push(self, folder, name=NAME, revision="main"):
        """Makes a commit of a folder's files, and returns it."""
        folder = Path(folder)
        files = {file.relative_to(folder).as_posix(): self._keep(file) for file in folder.rglob("*") if file.is_file()}
        repository = self.repositories.setdefault(name, Repository())
        commit = hashlib.sha1(f"{name} {len(repository.commits)}".encode()).hexdigest()
        repository.commits[commit] = files
        repository.refs[revision] = commit
        return commit

    def _keep(self, file):
        content = file.read_bytes()
        sha256 = None if file.name.endswith(SMALL_ENDINGS) else hashlib.sha256(content).hexdigest()
        blob = Blob(len(content), hashlib.sha1(content).hexdigest(), sha256)
        (self.root / blob.name).write_bytes(content)
        return blob

    def download(self, cache, revision="main", only=lambda path: True, notes_tree=True):
        """Leaves in `cache` what `huggingface_hub` would of `NAME`, and returns the snapshot."""
        commit = self.repositories[NAME].refs[revision]
        files = self.repositories[NAME].commits[commit]
        top = cache / f"datasets--{NAME.replace('/', '--')}"
        snapshot = top / "snapshots" / commit

        def place(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            return path

        place(top / "refs" / revision).write_text(commit)
        for path in filter(only, files):
            blob = place(top / "blobs" / files[path].name)
            blob.write_bytes((self.root / blob.name).read_bytes())
            link = place(snapshot / path)
            link.symlink_to(os.path.relpath(blob, link.parent))
        if notes_tree:
            noted = {
                path: {"size": blob.size, "blob_id": blob.git_hash}
                | ({"lfs_sha256": blob.sha256} if blob.sha256 else {})
                for path, blob in files.items()
            }
            place(top / f"trees/{commit}.json").write_text(json.dumps({"format_version": 1, "files": noted}))
        return snapshot

    def forget_requests(self):
        self.requests.clear()
        self.files.requests.clear()

    def resolved(self):
        """The file of each request for an address."""
        return [request.path.split("/", 6)[6] for request in self.requests if is_resolve(request)]

    def answer(self, request):
        match [unquote(part) for part in urlsplit(request.target).path.split("/")[1:]]:
            case ["signed", _]:
                return self.files.answer(request)
            case ["api", "datasets", owner, name, ("revision" | "tree") as call, revision, *path]:
                pass
            case ["datasets", owner, name, "resolve" as call, revision, *path]:
                pass
            case ["api", "resolve-cache" as call, "datasets", owner, name, revision, *path]:
                pass
            case _:
                return refusal(404)
        name = f"{owner}/{name}"
        if name in self.new_names:
            return 307, {"Location": request.target.replace(name, self.new_names[name], 1)}, b""
        login = request.headers.get("Authorization")
        is_reader = login == f"Bearer {TOKEN}"
        repository = self.repositories.get(name)
        if repository is None or (repository.access == "private" and not is_reader):
            return refusal(404, "RepoNotFound") if login else refusal(401)
        commit = repository.refs.get(revision, revision)
        if commit not in repository.commits:
            return refusal(404, "RevisionNotFound")

        files = repository.commits[commit]
        path = "/".join(path)
        is_barred = repository.access == "gated" and not is_reader
        if call == "revision":
            return refusal(404) if path else (200, {}, json.dumps({"id": name, "sha": commit}).encode())
        if call == "tree":
            return self._page(request, files, path, masks_hashes=is_barred)
        if is_barred:
            return refusal(403 if login else 401, "GatedRepo")
        if path not in files:
            return refusal(404, "EntryNotFound")
        if call == "resolve-cache":
            return super().answer(replace(request, target=f"/{files[path].name}"))
        if files[path].sha256 is None:
            return 307, {"Location": f"/api/resolve-cache/datasets/{name}/{commit}/{quote(path)}"}, b""
        host = self if self.serves_large_files else self.files
        return 302, {"Location": host.url + self.files.sign(files[path], request)}, b""

    def _page(self, request, files, folder, masks_hashes):
        query = query_of(request)
        top = PurePosixPath(folder)
        entries = {}
        for path, blob in files.items():
            entries |= {parent: {"type": "directory", "size": 0} for parent in PurePosixPath(path).parents}
            entry = entries[PurePosixPath(path)] = {"type": "file", "size": blob.size, "oid": blob.git_hash}
            if blob.sha256:
                entry["lfs"] = {"oid": "*" * 64 if masks_hashes else blob.sha256, "size": blob.size}
        is_deep = query.get("recursive") == "true"
        paths = sorted(path for path in entries if top in path.parents and (is_deep or path.parent == top))
        if folder and not paths:
            return refusal(404, "EntryNotFound")
        start = int(query.get("cursor", 0))
        end = start + self.page_entries
        following = f"{self.url}{urlsplit(request.target).path}?{urlencode(query | {'cursor': end})}"
        headers = {"Link": f'<{following}>; rel="next"' if end < len(paths) else None}
        return 200, headers, json.dumps([entries[path] | {"path": str(path)} for path in paths[start:end]]).encode()


@pytest.fixture
def hub(monkeypatch, tmp_path, tmp_path_factory):
    """An empty Hub, which the environment names. `HF_HOME` is the test's `huggingface`, and nothing is cached yet."""
    isolate(monkeypatch, os.environ["HF_ENDPOINT"], tmp_path / "home")
    with Hub(tmp_path_factory.mktemp("blobs")) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
        monkeypatch.setenv("EPIFEED_CACHE_DIR", str(tmp_path / "cache"))
        yield server


@pytest.fixture(scope="session")
def pick(tmp_path_factory):
    """A LeRobot dataset of 34 steps, with a table and a video for each of its four episodes."""
    return write_lerobot(tmp_path_factory.mktemp("pick"), "v2.1").root


@pytest.fixture(scope="session")
def shorter_pick(tmp_path_factory):
    """Another revision of it, of 8 steps."""
    return write_lerobot(tmp_path_factory.mktemp("shorter"), "v2.1", lengths={0: 5, 1: 3}).root
