"""Plays Claude Code in its sandbox, and prints what its hooks and claims have done.

The second argument is the byleave to start in place of the one that the launch has named, if any.
"""

import fcntl
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

SETTINGS = json.loads(Path(sys.argv[1]).read_text())
HOOK = SETTINGS["hooks"]["PreToolUse"][-1]["hooks"][0]
PROGRAM = sys.argv[2] if sys.argv[2:] else HOOK["command"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def start(words, **options):
    return subprocess.Popen(words, text=True, start_new_session=True, **PIPES, **options)


def finish(process, text=""):
    output, errors = process.communicate(text)
    return [process.returncode, output, errors]


def payload(line):
    call = {"tool_name": "Bash", "tool_input": {"command": line}, "tool_use_id": line}
    return json.dumps(
        {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": os.getcwd(), **call}
    )


def hook(text, **options):
    return finish(start([PROGRAM, *HOOK["args"]], **options), text)


def wrapper(line, **options):
    answer = json.loads(hook(payload(line), **options)[1])
    command = answer["hookSpecificOutput"]["updatedInput"]["command"]
    return command.replace(HOOK["command"], PROGRAM, 1)


def claim(line):
    return shlex.split(wrapper(line).split(" && ")[0])


def start_until_ready(line):
    process = start(claim(line))
    assert process.stdout.readline() == "ready\n"
    return process


def signalled(line):
    process = start_until_ready(line)
    process.terminate()
    return finish(process)


def suspended():
    process = start_until_ready("echo ready; read -r line; echo $line")
    process.send_signal(signal.SIGTSTP)
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
    process.send_signal(signal.SIGCONT)
    return finish(process, "went on\n")


def claimed_twice():
    words = claim("echo once")
    return [finish(start(words)), finish(start(words))]


def killed_while_reading():
    process = start([PROGRAM, *HOOK["args"]])
    process.stdin.write(" " * 1_000_000)
    process.stdin.flush()
    process.kill()
    return process.stdout.read()


def killed_while_nobody_reads():
    reader, writer = os.pipe()
    os.write(writer, b"x" * fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ))
    Path("note.sh").write_text("exec 9>lock; flock 9; cat .env >hidden; sleep 600")
    process = subprocess.Popen(claim("bash note.sh"), stderr=writer, start_new_session=True)
    while not os.path.exists("hidden") or not os.path.getsize("hidden"):
        time.sleep(0.01)
    process.kill()
    with open("lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
    os.close(reader)


def killed_while_waiting():
    process = start([PROGRAM, *HOOK["args"]])
    process.stdin.write(payload("cat .env"))
    process.stdin.close()
    while not os.path.exists("seen"):
        time.sleep(0.01)
    process.kill()
    while not os.path.exists("withdrawn"):
        time.sleep(0.01)


def in_shell(before, line, after=":"):
    return finish(start(["bash", "-c", f"{before}; {wrapper(line)}; {after}"]))


large = {**os.environ, **{f"LARGE{index}": "x" * 100_000 for index in range(8)}}
results = {
    "is small": os.path.getsize(PROGRAM) < 100_000,
    "streams": finish(start(claim("cat; echo problem >&2; exit 3")), "typed\n"),
    "attributes": in_shell(
        "umask 027; ulimit -n 99; trap '' HUP", "umask; ulimit -n; kill -HUP $$; echo lives"
    ),
    "directory": in_shell(":", "mkdir -p 'a b' && cd 'a b'", 'echo "${PWD##*/}"'),
    "dies": signalled("echo ready; exec sleep 600"),
    "traps": signalled("trap 'exit 7' TERM; echo ready; while :; do read -rt 0.1; done"),
    "suspended": suspended(),
    "twice": claimed_twice(),
    "unreadable": hook("{"),
    "killed": killed_while_reading(),
    "long answer": len(hook(payload("echo " + "x" * 100_000))[1]) > 100_000,
    "large environment": " claim " in wrapper("true", env=large),
    "closed input": in_shell("exec <&-", "echo ran"),
    "other command": finish(start([PROGRAM, "--version"])),
}
killed_while_nobody_reads()
killed_while_waiting()
print(json.dumps(results))
