"""The pretrain stage: fetch the named model, and train it further on the snapshot if asked to."""

import logging

from clicktower.settings import Settings
from clicktower.tasks.pretrained import require_transformers
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)


def run(workspace: Workspace, settings: Settings) -> None:
    workspace.output("pretrain", may_be_empty=True)
    if settings.pretrained:
        require_transformers()
        # Imported here, so that with no model named this stage loads neither torch nor transformers.
        from clicktower.tasks.pretrain.bert import pretrain

        pretrain(workspace, settings, settings.pretrained)
    elif settings.pretrain.model:
        log.info(f"pretrain.model is not used by model.kind {settings.model.kind}")
