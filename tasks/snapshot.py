"""The snapshot stage: freeze the shop's text once, so that a new day's log does not redo the BERT work.

The frozen file lives at `pretrain.snapshot`, among the shop's own files, and the fingerprint stage hashes it
like them. This stage writes it only if it is missing, and passes a copy on.
"""

import logging
import shutil
from pathlib import Path

from clicktower.settings import Settings
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

TEXT_FILE = "text.parquet"


def frozen_file(workspace: Workspace, settings: Settings) -> Path | None:
    """None where nothing is trained on a snapshot."""
    wanted = settings.pretrained and settings.pretrain.epochs
    return workspace.root / Path(settings.pretrain.snapshot).expanduser() if wanted else None


def _take(workspace: Workspace, settings: Settings, path: Path) -> None:
    # Imported here, since on most nights this stage should cost nothing.
    import pyarrow.parquet as pq

    from clicktower.tasks.database import connect
    from clicktower.tasks.prepare.split import SplitLog

    with connect(workspace) as db:
        text = SplitLog(db, workspace.stage("validate"), settings.prepare, settings.seed).training_text()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    pq.write_table(text, draft)
    draft.replace(path)
    log.info(f"froze {len(text):,} titles and training queries in {settings.pretrain.snapshot}")


def run(workspace: Workspace, settings: Settings) -> None:
    out = workspace.output("snapshot", may_be_empty=True)
    if path := frozen_file(workspace, settings):
        if not path.exists():
            _take(workspace, settings, path)
        shutil.copyfile(path, out / TEXT_FILE)
