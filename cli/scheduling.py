"""The command that runs the nights."""

from argparse import Namespace
from dataclasses import replace

from pydantic import ValidationError

from clicktower.errors import InputError
from clicktower.flows.alerts import URL_VARIABLE, send_alert
from clicktower.flows.once import own_prefect
from clicktower.params import read_settings
from clicktower.workspace import Workspace


def schedule(arguments: Namespace) -> None:
    workspace = Workspace.here()
    if arguments.test_alert:
        if not send_alert(workspace, "test", "Alerts reach you."):
            raise InputError(f"Set {URL_VARIABLE} to an Apprise URL first.")
        print("An alert was sent.")
        return
    given = {
        name: value
        for name in ("cron", "timezone", "port")
        if (value := getattr(arguments, name)) is not None
    }
    try:
        settings = replace(read_settings(workspace.params).schedule, **given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"--{problem['loc'][0]}: {problem['msg'].removeprefix('Value error, ')}") from None
    own_prefect(workspace)
    from clicktower.flows.schedule import serve

    serve(workspace, settings)
