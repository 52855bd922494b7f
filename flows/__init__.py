"""Prefect: the nightly flow over the graph in dvc.yaml."""

import os

# Prefect and DVC read these as they are imported. Without them, both report usage to their makers.
os.environ.update(
    DO_NOT_TRACK="1",
    DVC_NO_ANALYTICS="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
)
