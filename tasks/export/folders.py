"""An export's folder appears whole or not at all, and replaces nothing."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from clicktower.errors import InputError
from clicktower.registry import flush
from clicktower.release import checksum

MANIFEST = "export.json"
DRAFT, LOCK = ".clicktower-draft", ".clicktower-lock"


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    path.write_text(json.dumps(content, indent=indent, ensure_ascii=False) + "\n", encoding="utf-8")


def write_template(path: Path, **values: Any) -> None:
    """Fill in the template of the same name. Its values are ours, never a shop's text."""
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    path.write_text(templates.get_template(path.name).render(values), encoding="utf-8", newline="\n")


def _holds(folder: Path, about: dict[str, str]) -> bool:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        files = manifest.pop("files")
        return manifest == about and all(checksum(folder / name) == files[name] for name in files)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return False


def export_folder(folder: Path, about: dict[str, str], write: Callable[[Path], None]) -> bool:
    """Have `write` fill the folder. False if it holds the export that `about` describes already."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = folder.with_name(DRAFT)
    with FileLock(folder.with_name(LOCK)):
        shutil.rmtree(draft, ignore_errors=True)  # of an export that was killed
        if folder.exists() or folder.is_symlink():
            if _holds(folder, about):
                return False
            raise InputError(
                f"{folder} exists, and differs from this export. Move it away, or choose another --out."
            )
        try:
            draft.mkdir()
            write(draft)
            paths = sorted(draft.rglob("*"))
            files = {path.relative_to(draft).as_posix(): checksum(path) for path in paths if path.is_file()}
            write_json(draft / MANIFEST, about | {"files": files})
            for path in (*paths, draft / MANIFEST, draft):
                flush(path)
            draft.rename(folder)
            flush(folder.parent)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return True
