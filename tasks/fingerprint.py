"""The fingerprint stage: one file per stage, which changes when that stage's code does.

DVC cannot depend on code in site-packages, so stages depend on these files instead. One more file lists the
shop's own, because DVC does not see into linked or ignored folders, which validate reads like any other.
Three list what most workspaces lack: rules, synonyms and a dictionary; frozen text; a pretrained model.
"""

import ast
import importlib
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

from clicktower.release import checksum
from clicktower.settings import Settings
from clicktower.tasks import STAGES
from clicktower.tasks.pretrained import model_files
from clicktower.tasks.snapshot import frozen_file
from clicktower.tasks.validate.files import find_files, optional_files
from clicktower.tasks.validate.tables import TABLES
from clicktower.workspace import Workspace

# Libraries that install under another name than they are imported by.
DISTRIBUTIONS = {"faiss": ("faiss-cpu", "faiss-gpu"), "Stemmer": ("PyStemmer",), "ruamel": ("ruamel.yaml",)}


def _source(module: str) -> Path | None:
    """A module's file, found without importing it. None for a name inside a module."""
    parts = module.split(".")[1:]
    # A checkout has tasks/ and models/ beside clicktower/, and an installed package has them inside it.
    home = "clicktower" if parts[0] not in ("tasks", "models") else f"clicktower.{parts.pop(0)}"
    path = Path(importlib.import_module(home).__path__[0]).joinpath(*parts)
    return next((file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()), None)


@cache
def _imports(source: Path) -> set[str]:
    names: set[str] = set()
    for node in ast.walk(ast.parse(source.read_bytes())):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.update([node.module, *(f"{node.module}.{alias.name}" for alias in node.names)])
    return names


@cache
def _version(library: str) -> str:
    installed = (
        found
        for name in DISTRIBUTIONS.get(library, (library,))
        for found in metadata.distributions(name=name)
    )
    return next((found.version for found in installed), "unknown")


def fingerprint(stage: str) -> dict[str, str]:
    """The hash of each module that the stage imports, directly or not, and the version of each library."""
    found: dict[str, str] = {}
    waiting = [f"clicktower.tasks.{stage}"]
    while waiting:
        module = waiting.pop()
        package = module.partition(".")[0]
        # The top package is left out: its lazy import of the searcher would tie every stage to it.
        if module in found or module == "clicktower" or package in sys.stdlib_module_names:
            continue
        if package != "clicktower":
            found[package] = _version(package)
        elif source := _source(module):
            found[module] = checksum(source)
            waiting += _imports(source)
    return dict(sorted(found.items()))


def run(workspace: Workspace, settings: Settings) -> None:
    files = (file for table in TABLES for file in find_files(workspace.root, table, settings.data))
    listings = {"inputs": {file.name: checksum(file.path) for file in files}}
    listings["knowledge"] = {
        f"{setting} {file.name}": checksum(file.path)
        for setting in ("rules", "synonyms", "dictionary")
        for file in optional_files(workspace.root, setting, settings.data)
    }
    frozen = frozen_file(workspace, settings)
    listings["frozen"] = {"snapshot": checksum(frozen)} if frozen and frozen.is_file() else {}
    listings["pretrained"] = {path.name: checksum(path) for path in model_files(workspace, settings)}
    listings |= {stage: fingerprint(stage) for stage in STAGES[1:-1]}  # the first and the last always run
    for name, listing in listings.items():
        lines = "".join(f"{key} {value}\n" for key, value in listing.items())
        # DVC warns of an empty file.
        (workspace.output("fingerprint") / f"{name}.txt").write_text(lines or "none\n", encoding="utf-8")
