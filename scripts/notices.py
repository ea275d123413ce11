#!/usr/bin/env python3
"""Prints the licence texts of the crates in byleave's program, for the target that is given."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

NAMES = ("LICEN", "COPYING", "COPYRIGHT", "NOTICE", "UNLICENSE")


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], text=True)


target = sys.argv[1]
tree = cargo("tree", "-p", "byleave", "-e", "normal", "--prefix", "none", "--target", target)
linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
metadata = json.loads(cargo("metadata", "--format-version", "1", "--filter-platform", target))

users: defaultdict[str, list[str]] = defaultdict(list)
for crate in metadata["packages"]:
    if crate["source"] and (crate["name"], f"v{crate['version']}") in linked:
        files = sorted(Path(crate["manifest_path"]).parent.iterdir())
        files = [file for file in files if file.is_file() and file.name.upper().startswith(NAMES)]
        texts = [file.read_text(errors="replace").strip() for file in files]
        for text in texts or [f"{crate['license']}; the crate has no licence file."]:
            users[text].append(f"{crate['name']} {crate['version']}")

print("This program is linked statically with the GNU C Library (LGPL-2.1-or-later).")
print("scripts/release, in byleave's source, links it with another version.")
print("It also holds Rust's standard library (MIT OR Apache-2.0), and these crates.")
for text, crates in users.items():
    print(f"\n==== {', '.join(crates)}\n\n{text}")
