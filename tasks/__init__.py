"""The work of each stage, as plain functions."""

# Each names a module here with `run(workspace, settings)`. Their order and inputs are dvc.yaml's to say.
STAGES = (
    "fingerprint",
    "validate",
    "snapshot",
    "pretrain",
    "prepare",
    "mine",
    "match",
    "train",
    "embed",
    "index",
    "evaluate",
    "bundle",
    "publish",
)

# When a flow sets this environment variable, a stage also sends its log and progress to stdout, as events.
LOG_VARIABLE = "CLICKTOWER_STAGE_LOG"
