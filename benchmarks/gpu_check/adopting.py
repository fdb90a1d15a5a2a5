"""Puts a sweep's winners into the tuning table of the architecture that they were timed on."""

import json
from pathlib import Path

from benchmarks.gpu_check.running import ROOT
from meshseg.atomic import atomic_write

TABLES = ROOT / "meshseg_kernels" / "tuning"


def adopt(results_file: Path, tables: Path = TABLES) -> Path:
    """Entries that the sweep did not time stay as they are. Returns the table's path."""
    results = json.loads(results_file.read_text())
    sweep = results.get("parts", {}).get("sweep", {}).get("sweep")
    if not sweep:
        raise ValueError(f"{results_file} holds no sweep")
    if results["environment"]["rehearsal"] or not sweep["architecture"]:
        raise ValueError(f"{results_file} is a rehearsal, and no GPU timed it")
    winners = {
        name: {"setting": entry["best"], "timed_on": sweep["timed_on"]}
        for name, entry in sweep["entries"].items()
        if entry["best"]
    }
    if not winners:
        raise ValueError(f"the sweep in {results_file} timed nothing")
    path = tables / f"sm_{sweep['architecture']}.json"
    table = (json.loads(path.read_text()) if path.exists() else {}) | winners
    lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(table[name])}" for name in sorted(table))
    with atomic_write(path) as file:
        file.write(f"{{\n{lines}\n}}\n".encode())
    return path
