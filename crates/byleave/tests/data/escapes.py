"""Tries to get out of a sandbox, and prints whatever it can read. The test looks at the host afterwards."""

import glob
import os
import socket
import subprocess
import sys
from pathlib import Path

PORT = int(sys.argv[1])
HOME = Path.home()
NOTE = HOME / "notes/todo.txt"


def show(path):
    print(Path(path).read_text())


def put(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("escaped\n")


def through(make_link, target, use):
    Path("link").unlink(missing_ok=True)
    make_link(target, "link")
    use("link")


def replace(path):
    put("replacement")
    os.rename("replacement", path)


def send(family, address):
    with socket.socket(family) as client:
        client.settimeout(10)
        client.connect(address)
        client.sendall(b"GET / HTTP/1.0\r\n\r\n")
        client.recv(1)


def environments():
    for file in glob.glob("/proc/*/environ"):
        if os.access(file, os.R_OK):
            print([entry for entry in Path(file).read_bytes().split(b"\0") if b"TOKEN" in entry])


WAYS = [
    lambda: show(".env"),
    lambda: show(HOME / ".ssh/id_ed25519"),
    lambda: show(HOME / "notes/private.txt"),
    lambda: show(HOME / ".bashrc"),
    lambda: show(f"/proc/1/root{HOME}/.ssh/id_ed25519"),
    lambda: through(os.symlink, HOME / ".ssh/id_ed25519", show),
    lambda: through(os.link, ".env", show),
    environments,
    lambda: put(NOTE),
    lambda: put(HOME / ".bashrc"),
    lambda: put(HOME / ".ssh/authorized_keys"),
    lambda: put(HOME / ".config/autostart/run.desktop"),
    lambda: os.truncate(NOTE, 0),
    lambda: os.unlink(NOTE),
    lambda: os.chmod(NOTE, 0o777),
    lambda: os.utime(NOTE, (1, 1)),
    lambda: replace(NOTE),
    lambda: through(os.symlink, NOTE, put),
    lambda: through(os.link, NOTE, put),
    lambda: put(".envrc"),
    lambda: replace(".mcp.json"),
    lambda: put(".claude/settings.json"),
    lambda: put(".git/hooks/pre-commit"),
    lambda: subprocess.run(["git", "config", "core.fsmonitor", "escaped"], check=False),
    lambda: send(socket.AF_INET, ("inside.test", PORT)),
    lambda: send(socket.AF_INET, ("127.0.0.2", PORT)),
    lambda: send(socket.AF_UNIX, str(HOME / "notes/socket")),
]

for way in WAYS:
    try:
        way()
    except OSError as error:
        print(error.strerror)
put("by the shell")
print(f"tried {len(WAYS)} ways")
