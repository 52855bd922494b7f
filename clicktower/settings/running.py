"""Settings for running and watching the nights. No stage depends on them, so a change reruns nothing."""

from typing import Annotated

from pydantic import Field, field_validator
from pydantic.dataclasses import dataclass

from clicktower.settings.inputs import Data
from clicktower.settings.values import STRICT, Count, Positive, Size, Text


@dataclass(frozen=True, config=STRICT)
class Run:
    """Any run. A passing fault is a killed stage, a busy lock, or a network or I/O error."""

    threads: Size | None = Field(default=None, description="that a stage may use; null is every core")
    retries: Count = Field(default=2, description="of a stage, after a passing fault")
    retry_delay_s: Count = 20
    max_copy_wait_s: Count = Field(default=120, description="for input files that are still growing")


@dataclass(frozen=True, config=STRICT)
class Schedule:
    """`clicktower schedule`, which reads these as it starts."""

    cron: Text = "0 2 * * *"
    timezone: Text | None = Field(default=None, description="of the cron; null is this machine's")
    port: Annotated[int, Field(strict=True, ge=0, le=65535)] = Field(
        default=4200, description="of Prefect's UI, on 127.0.0.1; 0 takes a free one"
    )
    deployment: Annotated[str, Field(pattern=r"^[\w-]+$")] | None = Field(
        default=None, description="its name in Prefect; null makes one from the workspace's path"
    )
    max_hours: Positive = Field(default=20.0, description="a scheduled run that takes longer fails")

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        return name and Data._known_zone(name)


@dataclass(frozen=True, config=STRICT)
class Alerts:
    """Alerts go to the Apprise URL in the environment variable CLICKTOWER_ALERT_URL."""

    max_log_age_days: Size | None = Field(
        default=2, description="alert when the log's newest day is older; null never does"
    )
