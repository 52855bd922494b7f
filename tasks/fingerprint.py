"""The fingerprint stage: one file per stage, which changes when that stage's code does.

DVC cannot depend on code in site-packages, so stages depend on these files instead. One more file lists the
shop's own, because DVC does not see into linked or ignored folders, which validate reads like any other.
Three list what most workspaces lack: rules, synonyms and a dictionary; frozen text; a pretrained model.
"""

from clicktower.settings import Settings
from clicktower.tasks import STAGES
from clicktower.tasks.cache import Cache
from clicktower.tasks.hashing import fingerprint
from clicktower.tasks.pretrained import model_files
from clicktower.tasks.snapshot import frozen_file
from clicktower.tasks.validate.files import find_files, optional_files
from clicktower.tasks.validate.tables import TABLES
from clicktower.workspace import Workspace


def run(workspace: Workspace, settings: Settings) -> None:
    checksum = Cache(workspace).checksum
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
