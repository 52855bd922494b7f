"""The export command."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from filelock import FileLock

from clicktower.errors import InputError
from clicktower.tasks.export.folders import export_folder
from clicktower.tasks.export.source import Source, check_alias
from clicktower.workspace import Workspace

DEFAULT_ALIAS = "clicktower"
OPTIONS = {
    "parquet": ("out",),
    "onnx": ("out",),
    "elasticsearch": ("out", "alias"),
    "opensearch": ("out", "alias"),
    "milvus": ("uri", "alias"),
}


def _writer(source: Source, target: str, alias: str) -> Callable[[Path], None]:
    if target == "parquet":
        from clicktower.tasks.export.parquet import write_vectors

        return partial(write_vectors, source)
    if target == "onnx":
        from clicktower.tasks.export.encoder import write_encoder

        return partial(write_encoder, source)
    from clicktower.tasks.export.engines import write_index

    return partial(write_index, source, engine=target, alias=alias)


def export(arguments: Namespace) -> None:
    target, alias = arguments.target, DEFAULT_ALIAS if arguments.alias is None else arguments.alias
    for option in ("out", "alias", "uri"):
        if getattr(arguments, option) is not None and option not in OPTIONS[target]:
            raise InputError(f"`export {target}` takes no --{option}.")
    if target == "milvus" and not arguments.uri:
        raise InputError("`export milvus` needs --uri: http://HOST:19530, or FILE.db for Milvus Lite.")
    check_alias(alias)
    workspace = Workspace.here()
    source = Source.open(workspace, arguments.release)

    if target == "milvus":
        from clicktower.tasks.export.milvus import TOKEN_VARIABLE, load_collection

        with FileLock(workspace.state / "milvus.lock"):
            name = load_collection(source, arguments.uri, alias, os.environ.get(TOKEN_VARIABLE, "").strip())
        print(f"{alias} now searches {name}", file=sys.stderr)
        print(name)
        return
    if arguments.out is None and not workspace.exports.exists():
        workspace.exports.mkdir(exist_ok=True)
        (workspace.exports / ".gitignore").write_text("*\n")
    name = source.release if target == "onnx" else source.name
    folder = (arguments.out or workspace.exports).expanduser() / f"{target}-{name}"
    about = {"target": target, "release": source.release}
    if "alias" in OPTIONS[target]:
        about["alias"] = alias
    if not export_folder(folder, about, _writer(source, target, alias)):
        print("Exported already.", file=sys.stderr)
    print(folder)
