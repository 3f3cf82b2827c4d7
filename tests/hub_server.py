"""A small model hub on loopback, for the real huggingface_hub client to push to and download from.

with HubServer() as hub:
    subprocess.run(["finetune", "push", run, "tester/model"], env=os.environ | hub.environment)
    assert "config.json" in hub.repositories["tester/model"].files
"""

import base64
import hashlib
import json
import math
import re
import struct
import tempfile
import threading
import uuid
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import yaml

USER = "tester"
TOKEN = "hf_made_up_to_write"
READ_TOKEN = "hf_made_up_to_read"
SCOPED_TOKEN = "hf_made_up_to_write_for_team_only"
CONTRIBUTOR_TOKEN = "hf_made_up_to_contribute"  # whoami does not show what it may do
ROLES = {"team": "write", "guests": "read", "club": "contributor", "closed": "no_access"}  # the user's, by organisation
_TOKENS = {
    TOKEN: {"role": "write"},
    READ_TOKEN: {"role": "read"},
    CONTRIBUTOR_TOKEN: {"role": "fineGrained", "fineGrained": {"scoped": []}},
    SCOPED_TOKEN: {
        "role": "fineGrained",
        "fineGrained": {"scoped": [{"entity": {"type": "org", "name": "team"}, "permissions": ["repo.write"]}]},
    },
}
_OWNERS = {TOKEN: [USER, "team", "club"], SCOPED_TOKEN: ["team"], CONTRIBUTOR_TOKEN: [USER], READ_TOKEN: []}
_XET_TOKEN = "made_up_for_xet"
_REPO = r"([^/]+/[^/]+)"
_ROUTES = {
    "GET /api/whoami-v2": "whoami",
    "POST /api/repos/create": "create",
    "POST /api/validate-yaml": "validate_yaml",
    f"GET /api/models/{_REPO}/auth-check/write": "auth_check",
    f"POST /api/models/{_REPO}/preupload/main": "preupload",
    f"POST /{_REPO}.git/info/lfs/objects/batch": "lfs_batch",
    r"PUT /lfs/(\w+)": "lfs_put",
    "POST /lfs/verify": "lfs_verify",
    f"GET /api/models/{_REPO}/xet-write-token/main": "xet_token",
    r"POST /xet/v1/xorbs/default/(\w+)": "xet_xorb",
    "POST /xet/v1/shards": "xet_shard",
    f"POST /api/models/{_REPO}/commit/main": "commit",
    rf"GET /api/models/{_REPO}(?:/revision/(\w+))?": "info",
    rf"GET /api/models/{_REPO}/tree/(\w+)": "tree",
    rf"(?:GET|HEAD) /{_REPO}/resolve/(\w+)/(.+)": "resolve",
}


@dataclass
class Repository:
    private: bool = True
    files: dict[str, bytes] = field(default_factory=dict)
    commits: int = 0
    tags: dict[str, Repository] = field(default_factory=dict)  # earlier states, which are also found by their sha
    origin: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False)
    gated: bool = False  # its files are listed for all, and given to none

    @property
    def sha(self):
        return hashlib.sha1(f"{self.origin} {self.commits}".encode()).hexdigest()

    def tag(self, name):
        self.tags[name] = replace(self, files=dict(self.files))


class HubServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories: dict[str, Repository] = {}
        self.calls: list[str] = []  # the names in _ROUTES, in order
        self.large_files: dict[str, bytes] = {}  # by SHA-256
        self.xorbs: dict[str, list[bytes]] = {}  # Xet's blocks of chunks, by hash
        self.faults = {}

    def __enter__(self):
        self._home = tempfile.TemporaryDirectory()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self._home.cleanup()

    @property
    def environment(self):
        """What a subprocess needs to use this hub, with an empty cache and no stored login."""
        home = Path(self._home.name)
        return {
            "HF_ENDPOINT": self.url,
            "HF_TOKEN": TOKEN,
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "0",
            "HF_XET_CACHE": str(home / "xet"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }

    def use_in_process(self, monkeypatch):
        """Point this process's client here too. It read the environment when it was imported."""
        import transformers.utils.hub
        from huggingface_hub import constants, hf_api

        # Xet keeps one session for the whole process, which would outlive this server. Uploads go through LFS.
        for name, value in (self.environment | {"HF_HUB_DISABLE_XET": "1"}).items():
            monkeypatch.setenv(name, value)
            if hasattr(constants, name):
                monkeypatch.setattr(constants, name, {"0": False, "1": True}.get(value, value))
        template = self.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", self.url)
        monkeypatch.setattr(hf_api.api, "endpoint", self.url)
        monkeypatch.setattr(transformers.utils.hub, "_hf_api", None, raising=False)  # a client kept from first use

    def fail(self, call, fault, *, times=math.inf):
        """Answer a call in _ROUTES with an HTTP status, or with "drop" to close the connection."""
        assert call in _ROUTES.values()
        self.faults[call] = (fault, times)


class _Refusal(Exception):
    def __init__(self, status, message, code="", body=None):
        self.status, self.message, self.code, self.body = status, message, code, body


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.extra_headers = {}
        try:
            self._send(200, self._answer())
        except _Refusal as refusal:
            if refusal.body:
                self._send(refusal.status, refusal.body)
            elif refusal.status != "drop":
                self.extra_headers |= {"X-Error-Message": refusal.message, "X-Error-Code": refusal.code}
                self._send(refusal.status, {"error": refusal.message, "url": self.extra_headers.get("Location")})

    do_GET = do_HEAD = do_POST = do_PUT = _serve

    def log_message(self, *_):
        pass

    def _answer(self):
        for route, call in _ROUTES.items():
            if match := re.fullmatch(route, f"{self.command} {unquote(urlsplit(self.path).path)}"):
                self.server.calls.append(call)
                fault, times = self.server.faults.get(call, (None, 0))
                if times:
                    self.server.faults[call] = (fault, times - 1)
                    raise _Refusal(fault, f"Scripted fault for {self.token}")  # a client must not show the token
                return getattr(self, call)(*match.groups())
        raise _Refusal(404, "Not found", "EntryNotFound")

    def _send(self, status, answer):
        content = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **self.extra_headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def _require_login(self):
        if self.token not in _TOKENS:
            raise _Refusal(401, "Invalid credentials in Authorization header")

    def _require_write(self, repo):
        self._require_login()
        if repo.split("/")[0] not in _OWNERS[self.token]:
            raise _Refusal(403, "You lack the right to write here")

    def _readable(self, repo, revision=None):
        found = self.server.repositories.get(repo)
        is_member = self.token in _TOKENS and repo.split("/")[0] in (USER, *ROLES)
        if not found or (found.private and not is_member):
            raise _Refusal(404 if self.token in _TOKENS else 401, "Repository not found", "RepoNotFound")
        for name, state in {"main": found, **found.tags}.items():
            if revision in (None, name, state.sha):
                return state
        raise _Refusal(404, "Only the latest revision and the tagged ones are kept", "RevisionNotFound")

    def _writable(self, repo):
        self._require_write(repo)
        return self._readable(repo)

    def whoami(self):
        self._require_login()
        organisations = [{"name": name, "roleInOrg": role} for name, role in ROLES.items()]
        return {"name": USER, "orgs": organisations, "auth": {"accessToken": _TOKENS[self.token]}}

    def auth_check(self, repo):
        self._writable(repo)

    def create(self):
        request = json.loads(self.body)
        repo = f"{request['organization'] or USER}/{request['name']}"
        self._require_write(repo)
        self.extra_headers["Location"] = url = f"{self.server.url}/{repo}"
        if repo in self.server.repositories:
            raise _Refusal(409, "The repository exists")
        private = request.get("private", False) or request.get("visibility") == "private"
        self.server.repositories[repo] = Repository(private, {".gitattributes": b"*.safetensors filter=lfs\n"})
        return {"url": url}

    def validate_yaml(self):
        if errors := [{"message": message} for message in _card_errors(json.loads(self.body)["content"])]:
            raise _Refusal(400, "", body={"errors": errors, "warnings": []})
        return {"errors": [], "warnings": []}

    def preupload(self, repo):
        present = self._writable(repo).files
        ignored = present.get(".gitignore", b"").decode().split()
        files = [
            {
                "path": file["path"],
                "uploadMode": "lfs" if _is_large(file["path"], file["size"]) else "regular",
                "shouldIgnore": any(map(Path(file["path"]).match, ignored)),
                "oid": _oid(file["path"], present[file["path"]]) if file["path"] in present else None,
            }
            for file in json.loads(self.body)["files"]
        ]
        return {"files": files}

    def lfs_batch(self, repo):
        self._writable(repo)
        objects = json.loads(self.body)["objects"]
        for item in objects:
            if item["oid"] not in self.server.large_files:
                store = f"{self.server.url}/lfs"
                item["actions"] = {"upload": {"href": f"{store}/{item['oid']}"}, "verify": {"href": f"{store}/verify"}}
        return {"transfer": "basic", "objects": objects}

    def lfs_put(self, oid):
        if hashlib.sha256(self.body).hexdigest() != oid:
            raise _Refusal(400, "The content does not match its hash")
        self.server.large_files[oid] = self.body

    def lfs_verify(self):
        if json.loads(self.body)["oid"] not in self.server.large_files:
            raise _Refusal(404, "The file was not uploaded")

    def xet_token(self, repo):
        self._writable(repo)
        return {"casUrl": f"{self.server.url}/xet", "accessToken": _XET_TOKEN, "exp": 2**32}

    def xet_xorb(self, name):
        self._require_xet_token()
        self.server.xorbs[name] = list(_chunks(self.body))
        return {"was_inserted": True}

    def xet_shard(self):
        self._require_xet_token()
        for content in _shard_files(self.body, self.server.xorbs):
            self.server.large_files[hashlib.sha256(content).hexdigest()] = content
        return {"result": 1}

    def _require_xet_token(self):
        if self.token != _XET_TOKEN:
            raise _Refusal(401, "The storage takes only its own token")

    def commit(self, repo):
        found = self._writable(repo)
        files = dict(found.files)
        for line in map(json.loads, self.body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                files[value["path"]] = self.server.large_files[value["oid"]]
            elif kind == "deletedFile" and files.pop(value["path"], None) is None:
                raise _Refusal(404, "A file with this name doesn't exist", "EntryNotFound")
        found.files, found.commits = files, found.commits + 1
        return {"commitOid": found.sha, "commitUrl": f"{self.server.url}/{repo}/commit/{found.sha}"}

    def info(self, repo, revision):
        found = self._readable(repo, revision)
        siblings = [{"rfilename": name} for name in found.files]
        return {"id": repo, "sha": found.sha, "private": found.private, "siblings": siblings}

    def tree(self, repo, revision):
        files = self._readable(repo, revision).files
        return [
            {"type": "file", "path": name, "size": len(content), "oid": _oid(name, content)}
            for name, content in files.items()
        ]

    def resolve(self, repo, revision, name):
        found = self._readable(repo, revision)
        if found.gated:
            raise _Refusal(403 if self.token else 401, f"Access to model {repo} is restricted.", "GatedRepo")
        self.extra_headers["X-Repo-Commit"] = found.sha
        if name not in found.files:
            raise _Refusal(404, "Entry not found", "EntryNotFound")
        self.extra_headers["ETag"] = f'"{_oid(name, found.files[name])}"'
        return found.files[name]


def _card_errors(card):
    """A few of the hub's rules for metadata. It does not publish them all."""
    header = re.match(r"(?s)---\n(.*?)\n---", card)
    try:
        metadata = yaml.safe_load(header[1]) if header else {}
    except yaml.YAMLError:
        return ["Invalid YAML in README.md"]
    allowed = {
        "license": "mit|apache-2.0|cc-by-4.0|other",
        "pipeline_tag": "(text|token)-classification",
        "base_model": r"\w[\w.-]*(/[\w.-]+)?",
    }
    wrong = [key for key, pattern in allowed.items() if key in metadata and not re.fullmatch(pattern, metadata[key])]
    for result in (result for entry in metadata.get("model-index", []) for result in entry["results"]):
        needs = [(result.get("task", {}), {"type"}), (result.get("dataset", {}), {"type", "name"})]
        needs += [(metric, {"type", "value"}) for metric in result["metrics"]]
        wrong += ["model-index" for part, keys in needs if not keys <= part.keys()]
    return [f'"{key}" is not valid' for key in wrong]


def _chunks(xorb):
    """Each has a header of 8 bytes, and is plain (0), in LZ4 (1), or in LZ4 with every fourth byte grouped (2)."""
    import pyarrow

    while xorb:
        stored, scheme, size = int.from_bytes(xorb[1:4], "little"), xorb[4], int.from_bytes(xorb[5:8], "little")
        chunk, xorb = xorb[8 : 8 + stored], xorb[8 + stored :]
        if scheme:
            chunk = pyarrow.decompress(chunk, size, "lz4", asbytes=True)
        if scheme == 2:
            grouped, chunk = chunk, bytearray(size)
            for start in range(4):
                count = len(range(start, size, 4))
                chunk[start::4], grouped = grouped[:count], grouped[count:]
        yield bytes(chunk)


def _shard_files(shard, xorbs):
    """After its header, a shard lists each file as ranges of chunks, in records of 48 bytes."""
    records = struct.iter_unpack("<4Q4I", shard[48 : len(shard) // 48 * 48])
    for *name, flags, count, _, _ in records:
        if name == [2**64 - 1] * 4:
            return
        ranges = [next(records) for _ in range(count)]
        for _ in range(count * (flags >> 31) + (flags >> 30 & 1)):  # hashes to verify by, and the SHA-256
            next(records)
        yield b"".join(
            chunk
            for *xorb, _, _, start, end in ranges
            for chunk in xorbs["".join(f"{word:016x}" for word in xorb)][start:end]
        )


def _is_large(name, size):
    return name.endswith((".safetensors", ".bin", ".model")) or size > 10_000_000


def _oid(name, content):
    if _is_large(name, len(content)):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
