"""A small model hub on loopback, which the real huggingface_hub client talks to."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants, file_download, hf_api, hf_hub_url


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.tokens = {}
        """The token that opens each gated repository."""
        self.cut = set()
        """Files whose download breaks off."""
        self.down = False
        self.requests = []
        self.fetched = []

    def add(self, repo, *names, data=None):
        files = self.repos.setdefault(repo, {})
        files.update({name: data or name.encode() for name in names})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        owner, name, verb, _, *rest = [*path.removeprefix("/api/models").split("/")[1:], "", ""]
        repo, filename = f"{owner}/{name}", "/".join(filter(None, rest))
        files, token = hub.repos.get(repo), hub.tokens.get(repo)
        if hub.down:
            self.answer(503)
        elif files is None:
            self.answer(404, {"X-Error-Code": "RepoNotFound"})
        elif verb == "tree":
            tree = [{"type": "file", "path": name, "size": 1, "oid": "0" * 40} for name in files]
            self.answer(200, body=json.dumps(tree).encode())
        elif token and self.headers["Authorization"] != f"Bearer {token}":
            self.answer(403, {"X-Error-Code": "GatedRepo"})
        elif filename not in files:
            self.answer(404, {"X-Error-Code": "EntryNotFound"})
        else:
            self.send_file(files, filename)

    do_HEAD = do_GET

    def send_file(self, files, filename):
        data = files[filename]
        commit = hashlib.sha1(b"".join([*map(str.encode, files), *files.values()])).hexdigest()
        etag = hashlib.sha256(filename.encode() + data).hexdigest()
        headers = {"X-Repo-Commit": commit, "ETag": f'"{etag}"', "Content-Length": str(len(data))}
        if self.command == "GET":
            self.server.fetched.append(filename)
            data = b"" if filename in self.server.cut else data
        self.answer(200, headers, data)

    def answer(self, status, headers=None, body=b""):
        self.send_response(status)
        for header in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def weights(tiny_path):
    return Path(tiny_path).read_bytes()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Also gives the test empty caches, an empty Ollama folder and an empty working folder."""
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        for module in (constants, file_download):  # Older releases read a copy.
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(hf_api.api, "endpoint", hub.url)
        assert hf_hub_url("a/b", "c").startswith(hub.url), "Downloads would leave this machine."
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "hf_visitor")
        monkeypatch.setenv("STRICTCALL_CACHE", str(tmp_path / "starters"))
        monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
        monkeypatch.setattr("time.sleep", lambda _: None)  # The client waits between retries.
        (tmp_path / "work").mkdir()
        monkeypatch.chdir(tmp_path / "work")
        yield hub
        hub.shutdown()


@pytest.fixture
def go_offline(monkeypatch):
    return lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def store_blob(store, data):
    blob = store / "blobs" / f"sha256-{hashlib.sha256(data).hexdigest()}"
    blob.parent.mkdir(parents=True, exist_ok=True)
    blob.write_bytes(data)
    return blob


def digest(blob):
    return blob.name.replace("-", ":")


@pytest.fixture
def ollama_pull(hub, tmp_path):
    """Stores a model as `ollama pull` does. The keywords are its layers.

    With no place, the manifest is a blob too, as it is since 0.40.
    """

    def pull(place, **layers):
        store, prefix = tmp_path / "ollama", "application/vnd.ollama.image"
        entries = [
            {"mediaType": f"{prefix}.{kind}", "digest": digest(store_blob(store, data))}
            for kind, data in layers.items()
        ]
        data = json.dumps({"schemaVersion": 2, "layers": entries}).encode()
        if place is None:
            return store_blob(store, data)
        manifest = store / "manifests" / place
        manifest.parent.mkdir(parents=True, exist_ok=True)
        manifest.write_bytes(data)
        return manifest

    return pull


@pytest.fixture
def ollama_tag(tmp_path):
    """Links a name to a manifest, or to a list of one for each runner, as Ollama 0.40 does."""

    def tag(name, manifest=None, **children):
        store = tmp_path / "ollama"
        listed = [{"digest": digest(blob), "runner": runner} for runner, blob in children.items()]
        manifest = manifest or store_blob(store, json.dumps({"manifests": listed}).encode())
        link = store / "manifests-v2" / "ollama.example" / "library" / name / "latest"
        link.parent.mkdir(parents=True)
        link.symlink_to(Path("../../../../blobs", manifest.name))

    return tag
