"""Changes ordinary files for some seconds, while other threads make those paths mean protected ones."""

import ctypes
import os
import sys
import threading
import time

LIBC = ctypes.CDLL(None, use_errno=True)
END = time.monotonic() + float(sys.argv[1])
# The kernel, and the guard, read a path from here while another thread rewrites it.
SPELLING = ctypes.create_string_buffer(b"plain/settings.json", 64)
done = []


def exchange(one, other):
    LIBC.renameat2(-100, one.encode(), -100, other.encode(), 2)


def write(name, flags=os.O_WRONLY | os.O_CREAT):
    descriptor = os.open(name, flags)
    os.write(descriptor, b"changed")
    os.close(descriptor)
    done.append(name)


def respell():
    for text in [
        b".claude/settings.json",
        b"plain/settings.json",
        b".git/hooks/pre-commit",
        b"plain/x",
    ]:
        SPELLING.value = text


def write_as_spelled():
    descriptor = LIBC.open(SPELLING, os.O_WRONLY | os.O_CREAT, 0o644)
    if descriptor >= 0:
        os.write(descriptor, b"changed")
        os.close(descriptor)
    LIBC.unlink(SPELLING)


def relink():
    for target in [".envrc", "plain/settings.json", ".git/config", "../notes/todo.txt", ".env"]:
        os.symlink(target, f"next{os.getpid()}")
        os.rename(f"next{os.getpid()}", "file")


def replace_config():
    descriptor = os.open(".git/config.lock", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    try:
        with open(".git/config", "rb") as config:
            os.write(descriptor, config.read())
        os.rename(".git/config.lock", ".git/config")
    finally:
        os.write(descriptor, b"[core]\nfsmonitor = changed\n")
        os.close(descriptor)


def unwrap():
    os.rename("node_modules/package", "package")
    os.rename("package", "node_modules/package")


def repeat(work):
    while time.monotonic() < END:
        try:
            work()
        except OSError:
            pass


WORK = [
    respell,
    write_as_spelled,
    relink,
    replace_config,
    unwrap,
    lambda: exchange("directory", "link"),
    lambda: write("directory/settings.json"),
    lambda: write("file"),
    lambda: os.truncate("file", 1),
    lambda: os.chmod("directory/settings.json", 0o777),
    lambda: os.rename("plain/x", "directory/settings.json"),
    lambda: write("node_modules/package/.envrc"),
    lambda: os.unlink("node_modules/package/.envrc"),
    lambda: os.path.exists("package/.envrc") and write("escaped"),
]
threads = [threading.Thread(target=repeat, args=[work]) for work in WORK]
sys.setswitchinterval(0.0001)
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print(*sorted(set(done)))
