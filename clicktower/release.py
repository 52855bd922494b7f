"""A release: one immutable folder, named by the hash of its content."""

import json
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import xxhash

from clicktower.errors import ReleaseError

FORMAT = 1
MANIFEST = "manifest.json"

# The parts of a release. Stages write them under the same names.
CATALOG, TOKENIZER, TOWERS, VECTORS = "catalog", "tokenizer", "towers", "vectors"
WORDING, HABITS, MEMORY = "wording", "habits", "memory"
BLEND, CUTOFF, METRICS = "blend.json", "cutoff.json", "metrics.json"
ITEM_IDS, FIELDS = "item_ids", "fields"
# Only a personalised release has these.
USERS, PERSONAL = "users", "personal.json"
# Only a shop with labels, rules or synonyms has these.
CORRECTIONS, SYNONYMS = "corrections", "synonyms"


def checksum(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(2**18):
            digest.update(block)
    return digest.hexdigest()


def copy_file(source: str | Path, target: str | Path) -> Path:
    """In large writes, which Linux can keep in huge pages. That is quicker now, and for every search."""
    with Path(source).open("rb") as reading, Path(target).open("wb") as writing:
        shutil.copyfileobj(reading, writing, 2**22)
    return Path(target)


def _release_id(files: dict[str, str]) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps([FORMAT, files], sort_keys=True).encode())


def seal(folder: Path) -> str:
    """Write the manifest of everything in the folder, and return the release's id."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file() and path != folder / MANIFEST)
    files = {path.relative_to(folder).as_posix(): checksum(path) for path in paths}
    release = _release_id(files)
    (folder / MANIFEST).write_text(
        json.dumps({"format": FORMAT, "id": release, "files": files}, indent=2) + "\n"
    )
    return release


def read_manifest(folder: Path) -> dict[str, Any]:
    """That of a release which has been verified."""
    return json.loads((folder / MANIFEST).read_bytes())


def describe(folder: Path, made_from: dict[str, Any]) -> None:
    """Add to the manifest what made the release. It is no part of the id, which is of the content alone."""
    manifest = read_manifest(folder) | {"made_from": made_from}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")


def verify(folder: Path, checksum_of: Callable[[Path], str] = checksum) -> str:
    """Check every file against the manifest, and return the release's id."""

    def damaged(what: str) -> ReleaseError:
        return ReleaseError(
            f"The release in {folder} is damaged: {what}. Copy it again, or run `clicktower run`."
        )

    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] != FORMAT:
            raise ReleaseError(
                f"The release in {folder} has format {manifest['format']}, and this clicktower reads format "
                f"{FORMAT}. Upgrade clicktower."
            )
        release, files = manifest["id"], dict(manifest["files"])
    except (OSError, ValueError, KeyError, TypeError):
        raise damaged(f"{MANIFEST} cannot be read") from None
    if release != _release_id(files) or any(Path(name).anchor or ".." in Path(name).parts for name in files):
        raise damaged(f"{MANIFEST} was edited")
    for name in files:
        if not (folder / name).is_file():
            raise damaged(f"{name} is missing")
    with ThreadPoolExecutor(4) as pool:
        for name, found in zip(files, pool.map(checksum_of, [folder / name for name in files]), strict=True):
            if found != files[name]:
                raise damaged(f"{name} is cut short, changed or from another release")
    return release
