"""A small Hugging Face Hub on 127.0.0.1 for the real clients, with model and dataset repositories.

The clients read their settings on import, so run them in a subprocess with `hub.environment(home)`.
Every file travels as a regular git file: there is no LFS and no Xet.
"""

import base64
import hashlib
import json
import os
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

USER = "tester"
TOKEN = "hf_loopback"

_API = re.compile(r"/api/(model|dataset)s/([^/]+/[^/]+)(?:/([\w-]+)(?:/([^/]+)(?:/(.*))?)?)?")
_FILE = re.compile(r"/(?:(dataset)s/)?([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


class Refusal(Exception):
    """Its arguments are an HTTP status and the Hub's error code."""


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    refs: dict = field(default_factory=dict)  # Branch or tag -> commit.
    commits: dict = field(default_factory=dict)  # Commit -> {path: bytes}.
    messages: list = field(default_factory=list)

    def resolve(self, revision="main"):
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            raise Refusal(404, "RevisionNotFound")
        return commit

    def files(self, revision="main"):
        return self.commits[self.resolve(revision)]

    def commit(self, changes, branch="main", message=""):
        """Apply {path: bytes, or None to delete} to a branch, and return the commit."""
        files = {**self.commits.get(self.refs.get(branch), {}), **changes}
        commit = _git_id(f"{len(self.commits)} {sorted(changes)}".encode())
        self.commits[commit] = {path: data for path, data in files.items() if data is not None}
        self.refs[branch] = commit
        self.messages.append(message)
        return commit


class LoopbackHub:
    """A context manager. Writing, and reading what is private, need `TOKEN`.

    Attributes:
        requests: The method and the path of each request so far.
        downloads: The repository, the commit and the path of each file sent so far.
        before_request: Called with each request's method and path; it may raise `Refusal`.
    """

    def __init__(self):
        self.repos, self.requests, self.downloads = {}, [], []
        self.before_request = lambda method, path: None
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def add(self, repo_id, files=None, kind="model", **settings):
        """Make a repository from {path: bytes}, or from a folder."""
        if isinstance(files, os.PathLike):
            paths = (path for path in files.rglob("*") if path.is_file())
            files = {path.relative_to(files).as_posix(): path.read_bytes() for path in paths}
        repo = self.repos[kind, repo_id] = Repo(**settings)
        repo.commit({".gitattributes": b"", **(files or {})}, message="initial commit")
        return repo

    def repo(self, repo_id, kind="model"):
        return self.repos[kind, repo_id]

    def environment(self, home):
        """For a client that knows only this Hub, keeps its caches in `home`, and has no token."""
        inherited = re.compile(r"HF_|HUGGING_?FACE|TRANSFORMERS_|\w+_PROXY$", re.IGNORECASE)
        return {
            **{name: value for name, value in os.environ.items() if not inherited.match(name)},
            "HF_ENDPOINT": self.endpoint,
            "HF_HOME": str(home),
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_UPDATE_CHECK": "1",
            "HF_HUB_DISABLE_XET": "1",
        }

    def answer(self, method, target, has_token, body):
        """The status, the headers and the body (bytes, or what becomes JSON) of the reply."""
        url = urlsplit(target)
        query = {key: values[0].lower() for key, values in parse_qs(url.query).items()}
        with self._lock:
            self.requests.append((method, unquote(url.path)))
            try:
                self.before_request(*self.requests[-1])
                return self._route(method, url.path, query, has_token, body)
            except Refusal as refusal:
                status, code = refusal.args
                return status, {"X-Error-Code": code}, {"error": code}

    def _route(self, method, path, query, has_token, body):
        if path == "/api/validate-yaml":
            return 200, {}, {"errors": [], "warnings": []}
        if method == "POST" and not has_token and "/paths-info/" not in path:
            raise Refusal(401, "Unauthorized")
        if path == "/api/repos/create":
            return self._create(json.loads(body))
        if not (match := _API.fullmatch(path) or _FILE.fullmatch(path)):
            raise Refusal(404, "NoSuchRoute")
        kind, repo_id, *rest = (unquote(part or "") for part in match.groups())
        repo = self.repos.get((kind or "model", repo_id))
        if repo is None or (repo.private and not has_token):
            raise Refusal(401, "RepoNotFound")
        if match.re is _FILE:
            if repo.gated and not has_token:
                raise Refusal(401, "GatedRepo")
            return self._send(method, repo_id, repo, *rest)
        action, revision, folder = rest
        if action == "branch":
            if revision in repo.refs:
                raise Refusal(409, "BranchExists")
            repo.refs[revision] = repo.resolve(json.loads(body).get("startingPoint", "main"))
            return 200, {}, {}
        commit = repo.resolve(revision or "main")
        files = repo.commits[commit]
        if action in ("", "revision"):
            siblings = [{"rfilename": name} for name in files]
            info = {"id": repo_id, "sha": commit, "private": repo.private, "siblings": siblings}
            return 200, {}, info
        if action == "tree":
            return 200, {}, _tree(files, folder, query.get("recursive") in ("true", "1"))
        if action == "preupload":
            return 200, {}, _upload_plan(files, json.loads(body)["files"])
        if action == "commit":
            return 200, {}, self._commit(repo_id, repo, revision, "create_pr" in query, body)
        raise Refusal(404, "NoSuchRoute")

    def _create(self, request):
        repo_id = f"{request.get('organization') or USER}/{request['name']}"
        kind = request.get("type") or "model"
        reply = {"url": f"{self.endpoint}/{'datasets/' * (kind == 'dataset')}{repo_id}"}
        if (kind, repo_id) in self.repos:
            return 409, {}, reply
        private = bool(request.get("private")) or request.get("visibility") == "private"
        self.add(repo_id, kind=kind, private=private)
        return 200, {}, reply

    def _send(self, method, repo_id, repo, revision, name):
        commit = repo.resolve(revision)
        headers = {"X-Repo-Commit": commit}
        if (data := repo.commits[commit].get(name)) is None:
            return 404, {**headers, "X-Error-Code": "EntryNotFound"}, {"error": "Entry not found"}
        if method == "GET":
            self.downloads.append((repo_id, commit, name))
        return 200, {**headers, "ETag": f'"{_git_id(data)}"'}, data

    def _commit(self, repo_id, repo, branch, is_pull_request, body):
        header, *lines = map(json.loads, body.splitlines())
        if header["value"].get("parentCommit") not in (None, repo.resolve(branch)):
            raise Refusal(412, "BranchMoved")
        changes = {}
        for line in lines:
            name = line["value"]["path"]
            if line["key"] == "file":
                changes[name] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile" and name in repo.files(branch):
                changes[name] = None
            else:
                raise Refusal(404, "EntryNotFound")
        url, reply = f"{self.endpoint}/{repo_id}", {}
        if is_pull_request:
            number = 1 + sum(name.startswith("refs/pr/") for name in repo.refs)
            repo.refs[f"refs/pr/{number}"] = repo.resolve(branch)
            branch, reply = f"refs/pr/{number}", {"pullRequestUrl": f"{url}/discussions/{number}"}
        commit = repo.commit(changes, branch, header["value"]["summary"])
        return {**reply, "commitOid": commit, "commitUrl": f"{url}/commit/{commit}"}


def _git_id(data):
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()


def _tree(files, folder, recursive):
    top, entries = PurePosixPath(folder), {}
    for name, data in sorted(files.items()):
        path = PurePosixPath(name)
        for entry in (*path.parents, path):
            if entry.parent == top != entry or (recursive and top in entry.parents):
                kind, size = ("file", len(data)) if entry == path else ("directory", 0)
                entries[entry] = {"type": kind, "path": str(entry), "size": size}
                entries[entry]["oid"] = _git_id(data)
    if folder and not entries:
        raise Refusal(404, "EntryNotFound")
    return list(entries.values())


def _upload_plan(files, offered):
    ignored = files.get(".gitignore", b"").decode().split()
    plan = [
        {
            "path": file["path"],
            "uploadMode": "regular",
            "shouldIgnore": any(map(PurePosixPath(file["path"]).match, ignored)),
            "oid": _git_id(files[file["path"]]) if file["path"] in files else None,
        }
        for file in offered
    ]
    return {"files": plan}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # The clients download in parallel.


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _reply(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        has_token = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        status, headers, data = self.server.hub.answer(self.command, self.path, has_token, body)
        if not isinstance(data, bytes):
            data, headers = (
                json.dumps(data).encode(),
                {**headers, "Content-Type": "application/json"},
            )
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(data)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_POST = _reply

    def log_message(self, *args):
        pass
