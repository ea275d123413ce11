"""A stand-in forge: git and LFS over HTTP, a little of GitHub's API, and a private npm registry.

Usage: forge.py DIRECTORY PASSWORD TOKEN. Git and LFS take the password, and the rest the token.
"""

import base64
import gzip
import json
import os
import re
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

ROOT, PASSWORD, TOKEN = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
ADDRESSES = [("127.0.0.2", 80), ("127.0.0.2", 443), ("127.0.0.2", 8443), ("127.0.0.3", 443)]
REPOSITORY = {
    "id": "R_1",
    "name": "app",
    "owner": {"login": "team"},
    "viewerPermission": "WRITE",
    "defaultBranchRef": {"name": "main"},
}
LOCK = threading.Lock()


def append(name, record):
    with LOCK, open(ROOT / name, "a") as file:
        file.write(json.dumps(record) + "\n")


def pull_requests():
    with LOCK:
        return [json.loads(line) for line in (ROOT / "pulls.jsonl").read_text().splitlines()]


def graphql(query, variables):
    if "createPullRequest" in query:
        number = len(pull_requests()) + 1
        url = f"https://github.com/team/app/pull/{number}"
        pull = {"id": f"PR_{number}", "number": number, "url": url, "state": "OPEN"}
        append("pulls.jsonl", variables["input"] | pull)
        return {"createPullRequest": {"pullRequest": pull}}
    if "pullRequests(" in query:
        head = variables.get("headRefName")
        nodes = [pull for pull in pull_requests() if head in (None, pull["headRefName"])]
        page = {"totalCount": len(nodes), "nodes": nodes, "pageInfo": {"hasNextPage": False}}
        return {"repository": REPOSITORY | {"pullRequests": page}}
    if "repo_000" in query:
        return {"viewer": {"login": "dev"}, "repo_000": REPOSITORY}
    if "repository(" in query:
        return {"repository": REPOSITORY}
    return {"viewer": {"login": "dev"}}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def read_body(self):
        if self.headers.get("Transfer-Encoding") == "chunked":
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def reply(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def reply_json(self, value, status=200, kind="application/json"):
        self.reply(status, json.dumps(value).encode(), [("Content-Type", kind)])

    def secret(self):
        """The password or token of the request, however it was presented."""
        scheme, _, value = self.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "basic":
            return base64.b64decode(value).decode().partition(":")[2]
        return value or self.headers.get("PRIVATE-TOKEN")

    def serve(self):
        url, body = urlsplit(self.path), self.read_body()
        path = unquote(url.path)
        address, port = self.server.server_address
        record = {
            "server": f"{address}:{port}",
            "method": self.command,
            "path": self.path,
            "secret": self.secret(),
            "headers": {name.lower(): value for name, value in self.headers.items()},
            "body": body[:2000].decode(errors="replace"),
        }
        append("requests.jsonl", record)
        in_repository = re.fullmatch(r"/(\w+/\w+\.git)/(.*)", path)
        if path == "/echo":
            self.echo()
        elif path == "/redirect":
            self.reply(307, headers=[("Location", parse_qs(url.query)["to"][0])])
        elif path.startswith("/team/renamed.git/"):
            self.reply(307, headers=[("Location", self.path.replace("renamed", "app"))])
        elif self.secret() != (PASSWORD if in_repository else TOKEN):
            challenge = [("WWW-Authenticate", 'Basic realm="forge"')]
            self.reply(401, b'{"message": "Bad credentials"}', challenge)
        elif in_repository and in_repository[2].startswith("info/lfs/"):
            self.lfs(in_repository[1], in_repository[2].removeprefix("info/lfs/"), body)
        elif in_repository:
            self.git(path, url.query, body)
        elif path.startswith("/npm/"):
            self.npm(path.removeprefix("/npm/"))
        elif path in ("/graphql", "/api/graphql"):
            request = json.loads(body)
            self.reply_json({"data": graphql(request["query"], request.get("variables") or {})})
        elif path in ("/user", "/api/v3/user"):
            self.reply_json({"login": "dev"})
        else:
            self.reply_json({"message": "Not Found"}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def echo(self):
        """Repeats the request's headers, in the body and in a header, compressed if allowed."""
        body = f"{self.headers}Secret: {self.secret()}\n".encode()
        headers = [("X-Echo", self.headers.get("Authorization", ""))]
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body)
            headers.append(("Content-Encoding", "gzip"))
        self.reply(200, body, headers)

    def git(self, path, query, body):
        environment = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(ROOT),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "dev",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "CONTENT_LENGTH": str(len(body)),
        }
        backend = subprocess.run(
            ["git", "http-backend"], input=body, env=environment, capture_output=True, check=False
        )
        head, _, content = backend.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        headers.pop("Content-Length", None)
        self.reply(int(headers.pop("Status", "200")[:3]), content, headers.items())

    def lfs(self, repository, path, body):
        kind = "application/vnd.git-lfs+json"
        stored = ROOT / repository / "large" / Path(path).name
        if path == "objects/batch":
            request = json.loads(body)
            objects = [
                self.lfs_object(repository, request["operation"], wanted)
                for wanted in request["objects"]
            ]
            self.reply_json({"transfer": "basic", "objects": objects}, kind=kind)
        elif path == "locks/verify":
            self.reply_json({"ours": [], "theirs": []}, kind=kind)
        elif self.command == "PUT":
            stored.write_bytes(body)
            self.reply(200)
        elif stored.is_file():
            self.reply(200, stored.read_bytes())
        else:
            self.reply_json({"message": "Not Found"}, 404, kind)

    def lfs_object(self, repository, operation, wanted):
        is_stored = (ROOT / repository / "large" / wanted["oid"]).exists()
        if operation == "upload" and is_stored:
            return wanted
        if operation == "download" and not is_stored:
            return wanted | {"error": {"code": 404, "message": "No such object"}}
        href = f"{self.origin()}/{repository}/info/lfs/objects/{wanted['oid']}"
        action = {"href": href, "header": {"Authorization": self.headers["Authorization"]}}
        return wanted | {"authenticated": True, "actions": {operation: action}}

    def npm(self, name):
        archive = ROOT / "npm" / Path(name).with_suffix(".tgz").name
        if not archive.is_file():
            self.reply_json({"error": "Not found"}, 404)
        elif name.endswith(".tgz"):
            self.reply(200, archive.read_bytes())
        else:
            dist = {"tarball": f"{self.origin()}/npm/{archive.name}"}
            versions = {"1.0.0": {"name": name, "version": "1.0.0", "dist": dist}}
            self.reply_json({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions})

    def origin(self):
        scheme = "https" if isinstance(self.connection, ssl.SSLSocket) else "http"
        return f"{scheme}://{self.headers['Host']}"


def main():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(ROOT / "server.pem", ROOT / "server.key")
    for address in ADDRESSES:
        server = ThreadingHTTPServer(address, Handler)
        if address[1] != 80:
            # The handshake waits for the first read, so a silent client holds up no other.
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever).start()
    print("ready", flush=True)


main()
