"""A mirror that holds the packages `old` and `new` for every toolchain. Each package knows its own name.

It listens at 127.0.0.2, on port 8080 for HTTP and, given a certificate and its key, on port 8443 for HTTPS.
It prints `ready`, and then the path of each request.
"""

import base64
import hashlib
import io
import json
import ssl
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Some package managers refuse a release that is only hours old.
RELEASED = "2020-01-01T00:00:00.000Z"
ARCHIVES = (".tgz", ".whl", ".crate", ".zip", ".jar", ".pom")


def tar(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


def npm(name, origin):
    manifest = {"name": name, "version": "1.0.0"}
    archive = tar(
        {
            "package/package.json": json.dumps(manifest),
            "package/index.js": f"module.exports = '{name}'",
        }
    )
    path = f"/npm/{name}/-/{name}-1.0.0.tgz"
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(archive).digest()).decode()
    versions = {"1.0.0": {**manifest, "dist": {"tarball": origin + path, "integrity": integrity}}}
    listing = {
        "name": name,
        "dist-tags": {"latest": "1.0.0"},
        "versions": versions,
        "time": {"1.0.0": RELEASED},
    }
    return {path: archive, f"/npm/{name}": json.dumps(listing)}


def python(name, _origin):
    wheel, info = f"{name}-1.0-py3-none-any.whl", f"{name}-1.0.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
    files = {
        f"{name}.py": f"NAME = '{name}'\ndef main(): import old, new; print(old.NAME, new.NAME)\n",
        f"{info}/METADATA": metadata,
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        f"{info}/RECORD": "",
    }
    # Without the metadata beside it, uv would ask for the wheel only to read its dependencies.
    link = f"<!DOCTYPE html><a href='/wheels/{wheel}' data-core-metadata='true'>{wheel}</a>"
    return {
        f"/wheels/{wheel}": zipped(files),
        f"/wheels/{wheel}.metadata": metadata,
        f"/simple/{name}/": link,
    }


def cargo(name, origin):
    archive = tar(
        {
            f"{name}-1.0.0/Cargo.toml": f"[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n",
            f"{name}-1.0.0/src/lib.rs": f'pub const NAME: &str = "{name}";',
        }
    )
    checksum = hashlib.sha256(archive).hexdigest()
    entry = {
        "name": name,
        "vers": "1.0.0",
        "deps": [],
        "cksum": checksum,
        "features": {},
        "yanked": False,
    }
    return {
        "/cargo/config.json": json.dumps({"dl": origin + "/cargo/{crate}.crate"}),
        f"/cargo/3/{name[0]}/{name}": json.dumps(entry),
        f"/cargo/{name}.crate": archive,
    }


def go(name, _origin):
    module = f"example.com/{name}"
    files = {"go.mod": f"module {module}\n", "name.go": f'package {name}\nconst Name = "{name}"\n'}
    return {
        f"/go/{module}/@v/list": "v1.0.0\n",
        f"/go/{module}/@v/v1.0.0.info": json.dumps({"Version": "v1.0.0", "Time": RELEASED}),
        f"/go/{module}/@v/v1.0.0.mod": files["go.mod"],
        f"/go/{module}/@v/v1.0.0.zip": zipped(
            {f"{module}@v1.0.0/{file}": text for file, text in files.items()}
        ),
    }


def java(name, _origin):
    def pom(group, rest):
        identity = f"<groupId>{group}</groupId><artifactId>{name}</artifactId><version>1</version>"
        return f"<project><modelVersion>4.0.0</modelVersion>{identity}{rest}</project>"

    # The mirror has no Maven plugins, so Maven gets parent POMs: `new` inherits from `old`.
    parent = "<parent><groupId>parents</groupId><artifactId>old</artifactId><version>1</version></parent>"
    inherited = f"<packaging>pom</packaging><properties><{name}>{name}</{name}></properties>"
    files = {
        f"/maven/parents/{name}/1/{name}-1.pom": pom(
            "parents", inherited + (parent if name == "new" else "")
        ).encode(),
        f"/maven/jars/{name}/1/{name}-1.pom": pom("jars", "").encode(),
        f"/maven/jars/{name}/1/{name}-1.jar": zipped({f"{name}.properties": f"name={name}\n"}),
    }
    return files | {
        f"{path}.sha1": hashlib.sha1(content).hexdigest() for path, content in files.items()
    }


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_HEAD(self):
        self.send_head()

    def do_GET(self):
        print(self.path, flush=True)
        self.wfile.write(self.send_head())

    def send_head(self):
        content = self.server.files.get(self.path, b"")
        body = content.encode() if isinstance(content, str) else content
        self.send_response(200 if self.path in self.server.files else 404)
        self.send_header("Content-Length", len(body))
        self.send_header(
            "Content-Type", "text/html" if self.path.endswith("/") else "application/octet-stream"
        )
        if self.path.endswith(ARCHIVES):
            # pip and uv keep an archive only if the server says that they may, as the real registries do.
            self.send_header("Cache-Control", "max-age=365000000, immutable, public")
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


def serve(port, tls=None):
    server = ThreadingHTTPServer(("127.0.0.2", port), Handler)
    origin = f"{'https' if tls else 'http'}://127.0.0.2:{port}"
    server.files = {
        "/": "<body><script src='/page.js'></script>",
        "/page.js": "document.body.append('drawn ' + 6 * 7)",
    }
    for publish in (npm, python, cargo, go, java):
        server.files |= publish("old", origin) | publish("new", origin)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever).start()


serve(8080)
if len(sys.argv) > 1:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*sys.argv[1:])
    serve(8443, context)
print("ready", flush=True)
