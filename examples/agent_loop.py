"""An agent loop that runs its own tools, each only after byleave has granted it.

Set BYLEAVE_URL and an agent's BYLEAVE_TOKEN. The arguments stand in for the
commands that a model would ask for, and what is printed would go back to it.
"""

import json
import os
import subprocess
import sys
import urllib.request
from typing import Any


def call(path: str, body: dict[str, Any] | None = None) -> Any:
    """Any error raises, so that nothing runs after one."""
    request = urllib.request.Request(
        f"{os.environ['BYLEAVE_URL']}/api/v1{path}",
        data=None if body is None else json.dumps(body).encode(),
        headers={"Authorization": f"Bearer {os.environ['BYLEAVE_TOKEN']}"},
    )
    with urllib.request.urlopen(request, timeout=90) as response:
        return json.load(response)


def use_shell(session: str, command: str) -> str:
    action = {"tool": "shell", "command": command}
    outcome = call(f"/sessions/{session}/actions", action)
    while outcome["status"] == "waiting":
        outcome = call(f"/requests/{outcome['request']}/outcome?wait=60")
    if outcome["status"] != "allowed":
        return f"{outcome['reason']}\n"
    claimed = call("/claims", {"ticket": outcome["ticket"]})
    words = ["bash", "-c", claimed["command"]]
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=False).stdout


def main() -> None:
    session = call("/sessions", {"agent": "example"})["id"]
    for command in sys.argv[1:]:
        print(use_shell(session, command), end="")


if __name__ == "__main__":
    main()
