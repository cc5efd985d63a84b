"""Recorded results by library, table and split seed. A file for each library lets several be measured at once."""

import json
import os
from pathlib import Path

FOLDER = Path(__file__).with_name("recorded")


def load(library):
    path = FOLDER / f"{library}.json"
    tables = json.loads(path.read_text()) if path.exists() else {}
    return {(table, int(seed)): result for table, seeds in tables.items() for seed, result in seeds.items()}


def load_all():
    return {path.stem: load(path.stem) for path in sorted(FOLDER.glob("*.json"))}


def save(library, case, result):
    tables = {}
    for (table, seed), found in sorted((load(library) | {case: result}).items()):
        tables.setdefault(table, {})[seed] = found
    lines = ",\n".join(f"{json.dumps(table)}: {json.dumps(seeds)}" for table, seeds in tables.items())
    draft = FOLDER / f"{library}.{os.getpid()}.tmp"  # so that a reader never meets half a file
    draft.parent.mkdir(parents=True, exist_ok=True)
    draft.write_text(f"{{\n{lines}\n}}\n")
    draft.replace(FOLDER / f"{library}.json")
