"""Hashes of files, and of a module's code with all that it imports."""

import ast
import hashlib
import importlib
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

import xxhash

# Libraries that install under another name than they are imported by.
DISTRIBUTIONS = {"faiss": ("faiss-cpu", "faiss-gpu"), "Stemmer": ("PyStemmer",), "ruamel": ("ruamel.yaml",)}
BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


def checksum(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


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
    # Only statements are visited: they are a tenth of the tree.
    nodes: list[ast.AST] = [ast.parse(source.read_bytes())]
    for node in nodes:
        nodes += [inner for name in BLOCKS for inner in getattr(node, name, ())]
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


def fingerprint(task: str) -> dict[str, str]:
    """The hash of each module that the task imports, directly or not, and the version of each library."""
    found: dict[str, str] = {}
    waiting = [f"clicktower.tasks.{task}"]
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
