"""Makes seeded, random calls that change files, and prints each with its result.

usage: file_calls.py calls SEED COUNT DIRECTORY...
       file_calls.py tree [--exact] DIRECTORY
"""

import ctypes
import errno
import os
import random
import stat
import sys

NAMES = ["a", "b", "c", "d e", "é"]
# Deep enough that no link leads out of the directory.
START = "t/u/v/w/x"
FILE_MODES = [0o644, 0o644, 0o755, 0o600, 0o444, 0o200]
DIRECTORY_MODES = [0o755, 0o755, 0o755, 0o700, 0o750, 0o555]
LIBC = ctypes.CDLL(None, use_errno=True)


def path(dice):
    text = "/".join(dice.choice(NAMES) for _ in range(dice.choice([1, 1, 1, 2, 2, 3])))
    spelling = dice.randrange(24)
    if spelling == 0:
        return text + "/"
    if spelling == 1:
        return f"{dice.choice(NAMES)}/../{text}"
    if spelling == 2:
        return text + "/."
    if spelling == 3:
        return f"/proc/self/cwd/{text}"
    return f"{os.getcwd()}//{text}" if spelling < 8 else text


def write(name, flags, mode, content):
    descriptor = os.open(name, flags | os.O_NONBLOCK, mode)
    try:
        return (
            os.write(descriptor, content.encode())
            if stat.S_ISREG(os.fstat(descriptor).st_mode)
            else None
        )
    finally:
        os.close(descriptor)


def rename(old, new, flags):
    if LIBC.renameat2(-100, os.fsencode(old), -100, os.fsencode(new), flags):
        raise OSError(ctypes.get_errno(), "")


def through_descriptor(name, call, *arguments):
    descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK)
    try:
        {
            "chmod": lambda mode: os.fchmod(descriptor, mode),
            "mkdir": lambda inner: os.mkdir(inner, dir_fd=descriptor),
            "unlink": lambda inner: os.unlink(inner, dir_fd=descriptor),
            "reopen": lambda text: write(
                f"/dev/fd/{descriptor}", os.O_WRONLY | os.O_APPEND, 0, text
            ),
        }[call](*arguments)
    finally:
        os.close(descriptor)


def publish(directory, name, content):
    descriptor = os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o640)
    try:
        os.write(descriptor, content.encode())
        if LIBC.linkat(
            -100, f"/proc/self/fd/{descriptor}".encode(), -100, os.fsencode(name), 0x400
        ):
            raise OSError(ctypes.get_errno(), "")
    finally:
        os.close(descriptor)


def set_time(name, seconds, follow):
    os.utime(name, (seconds, seconds), follow_symlinks=follow)
    return os.stat(name, follow_symlinks=follow).st_mtime


def set_attribute(name, value):
    os.setxattr(name, "user.test", value.encode())
    return os.getxattr(name, "user.test")


def choose(dice):
    one, other, text = path(dice), path(dice), str(dice.random())
    flags = dice.choice([os.O_WRONLY, os.O_WRONLY, os.O_RDWR, os.O_RDONLY])
    for flag, chance in [
        (os.O_CREAT, 0.8),
        (os.O_TRUNC, 0.3),
        (os.O_APPEND, 0.3),
        (os.O_EXCL, 0.1),
        (os.O_NOFOLLOW, 0.1),
    ]:
        flags |= flag if dice.random() < chance else 0
    mode = dice.choice(DIRECTORY_MODES if os.path.isdir(one) else FILE_MODES)
    target = dice.choice([dice.choice(NAMES), "a/b", "../c", "b/"])
    return dice.choice(
        [(write, one, flags, dice.choice(FILE_MODES), text)] * 6
        + [(os.mkdir, one, dice.choice(DIRECTORY_MODES))] * 4
        + [(os.rename, one, other), (os.unlink, one)] * 3
        + [
            (os.rmdir, one),
            (rename, one, other, dice.choice([1, 2])),
            (os.symlink, target, one),
            (os.link, one, other),
            (os.truncate, one, dice.randrange(30)),
            (os.chmod, one, mode),
            (os.chown, one, os.getuid(), -1),
            (os.access, one, os.W_OK),
            (os.umask, dice.choice([0o022, 0o077, 0o002])),
            (os.mkfifo, one) if dice.random() < 0.3 else (os.mknod, one),
            (set_time, one, dice.randrange(10**9), dice.random() < 0.5),
            (set_attribute, one, text),
            (through_descriptor, one, "chmod", mode),
            (through_descriptor, one, dice.choice(["mkdir", "unlink"]), dice.choice(NAMES)),
            (through_descriptor, one, "reopen", text),
            (publish, ".", other, text),
        ]
    )


def make_calls(seed, count, directory):
    os.makedirs(f"{directory}/{START}", exist_ok=True)
    os.chdir(f"{directory}/{START}")
    os.umask(0o022)
    dice = random.Random(f"{seed} {os.path.basename(directory)}")
    for _ in range(count):
        call, *arguments = choose(dice)
        try:
            result = call(*arguments)
        except OSError as error:
            result = errno.errorcode[error.errno]
        print(
            os.path.basename(directory),
            call.__name__,
            str(arguments).replace(os.getcwd(), "$PWD"),
            result,
        )


def print_tree(name, is_exact):
    status = os.lstat(name)
    mode, details = stat.S_IMODE(status.st_mode), []
    if stat.S_ISLNK(status.st_mode):
        details.append(os.readlink(name))
    else:
        os.chmod(name, mode | 0o500)
    if stat.S_ISREG(status.st_mode):
        with open(name, "rb") as file:
            details.append(file.read())
        details += [status.st_nlink, os.listxattr(name)] if is_exact else []
    print(name, stat.filemode(status.st_mode), *details)
    if stat.S_ISDIR(status.st_mode):
        for inner in sorted(os.listdir(name)):
            print_tree(f"{name}/{inner}", is_exact)
    if not stat.S_ISLNK(status.st_mode):
        os.chmod(name, mode)


if sys.argv[1] == "tree":
    os.chdir(sys.argv[-1])
    print_tree(".", "--exact" in sys.argv)
else:
    for each in [os.path.abspath(directory) for directory in sys.argv[4:]]:
        make_calls(sys.argv[2], int(sys.argv[3]), each)
