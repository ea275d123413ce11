"""Takes the one seccomp listener that a process can have, as WSL2 does, and runs a program."""

import ctypes
import os
import platform
import struct
import sys

SECCOMP = {"x86_64": 317, "aarch64": 277}[platform.machine()]
NO_NEW_PRIVILEGES, SET_FILTER, NEW_LISTENER = 38, 1, 8

libc = ctypes.CDLL(None, use_errno=True)
allow_all = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
assert libc.prctl(NO_NEW_PRIVILEGES, 1, 0, 0, 0) == 0
assert (
    libc.syscall(
        SECCOMP, SET_FILTER, NEW_LISTENER, struct.pack("HP", 1, ctypes.addressof(allow_all))
    )
    >= 0
)
sys.exit(os.spawnvp(os.P_WAIT, sys.argv[1], sys.argv[1:]))
