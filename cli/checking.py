"""The command that checks the shop's files and does nothing else."""

import os
from argparse import Namespace

from clicktower.errors import InputError
from clicktower.params import read_settings
from clicktower.tasks.runner import thread_limit
from clicktower.workspace import Workspace


def validate(arguments: Namespace) -> None:
    workspace = Workspace.here()
    settings = read_settings(workspace.params)
    os.environ.update(thread_limit(settings.run.threads))  # before the libraries load
    from clicktower.tasks.validate import stage
    from clicktower.tasks.validate.report import summarise

    # Not the stage's own folder, which a run may be reading.
    folder = workspace.state / "validate"
    folder.mkdir(parents=True, exist_ok=True)
    report, problem = stage.validate(workspace, settings, folder)
    print(summarise(report), flush=True)
    if problem:
        raise InputError(problem)
    print(f"The data passed. The report and the rows set aside are in {folder.relative_to(workspace.root)}.")
