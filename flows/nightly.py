"""The nightly flow: each stage of dvc.yaml as a Prefect task."""

import sys
import time
from contextlib import chdir

from prefect import State, flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed

from clicktower.errors import ClicktowerError
from clicktower.flows.pipeline import Pipeline
from clicktower.workspace import Workspace


# DVC decides what is up to date, so Prefect neither caches nor stores results.
@task(cache_policy=NO_CACHE, persist_result=False)
def run_stage(stage: str, pipeline: Pipeline) -> State:
    start = time.perf_counter()
    try:
        changed = pipeline.reproduce(stage, get_run_logger().log)
    except ClicktowerError as error:
        # Returned, not raised: Prefect would bury the message under a traceback.
        return Failed(message=str(error), data=error)
    outcome = f"done in {time.perf_counter() - start:.1f} s" if changed else "skipped, up to date"
    print(f"{stage}: {outcome}", file=sys.stderr)
    return Completed(name="Completed" if changed else "Skipped", message=outcome)


@flow(name="clicktower-nightly", persist_result=False)
def nightly(workspace: str) -> State:
    """Run every stage that is out of date, and stop at the first that fails."""
    with chdir(workspace):  # DVC resolves its paths from the current folder
        pipeline = Pipeline(Workspace.here())
        states: dict[str, State] = {}
        for stage, needs in pipeline.needs.items():
            stage_task = run_stage.with_options(name=stage, task_run_name=stage)
            state = stage_task(stage, pipeline, wait_for=[states[need] for need in needs], return_state=True)
            if not state.is_completed():
                return Failed(message=f"{stage}: {state.message}", data=state.result(raise_on_failure=False))
            states[stage] = state
    return Completed()
