"""Alerts through Apprise. Its URL holds a secret, so it comes from the environment and goes nowhere else."""

import json
import logging
import os
import re
import socket
from datetime import date, datetime
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from clicktower.errors import ClicktowerError, InputError
from clicktower.settings import Settings
from clicktower.tasks.validate.files import find_files
from clicktower.tasks.validate.tables import CLICKS
from clicktower.workspace import Workspace

if TYPE_CHECKING:
    from apprise import Apprise

URL_VARIABLE = "CLICKTOWER_ALERT_URL"
# Of each part of an alert, since several chat services refuse a long one.
MAX_CHARACTERS = 700


def without_alert_url() -> dict[str, str]:
    """The environment for a child process."""
    return {name: value for name, value in os.environ.items() if name != URL_VARIABLE}


def recipients() -> "Apprise | None":
    """None unless the user has named any."""
    if not (urls := os.environ.get(URL_VARIABLE, "").strip()):
        return None
    from apprise import Apprise

    logging.getLogger("apprise").disabled = True  # its messages can quote the URL
    found = Apprise()
    if not found.add(urls):
        raise InputError(f"{URL_VARIABLE} is not a URL that Apprise knows, such as dingtalk://SECRET@TOKEN.")
    return found


def send_alert(workspace: Workspace, subject: str, *parts: str) -> bool:
    """False if there is nobody to tell. Raises ClicktowerError if it could not be delivered."""
    if (found := recipients()) is None:
        return False
    # Indented lines quote rows of the shop's files, which are not for an outside service.
    kept = (re.sub(r"\n .*", "", part) for part in parts if part)
    body = "\n".join(part[:MAX_CHARACTERS] + "…" * (len(part) > MAX_CHARACTERS) for part in kept)
    title = f"clicktower {workspace.root.name} on {socket.gethostname()}: {subject}"
    if not found.notify(body, title, notify_type="warning", body_format="text"):
        raise ClicktowerError(f"The alert was not delivered: check {URL_VARIABLE} and the network.")
    return True


def stale_log(workspace: Workspace, settings: Settings) -> str | None:
    """A sentence if the log has stopped arriving, by validate's report or else by its files' times."""
    if (limit := settings.alerts.max_log_age_days) is None:
        return None
    zone = ZoneInfo(settings.data.timezone)
    report = json.loads((workspace.stage("validate") / "report.json").read_bytes())
    days = [date.fromisoformat(day["day"]) for day in report["days"]] or [
        datetime.fromtimestamp(file.path.stat().st_mtime, zone).date()
        for file in find_files(workspace.root, CLICKS, settings.data)
    ]
    if days and (age := (datetime.now(zone).date() - max(days)).days) > limit:
        return (
            f"The click log has stopped arriving: its newest day is {max(days)}, {age:,} days ago "
            f"(alerts.max_log_age_days is {limit})."
        )
    return None
