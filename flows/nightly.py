"""The nightly flow: each stage of dvc.yaml as a Prefect task."""

import logging
from contextlib import ExitStack, closing, suppress
from contextvars import ContextVar
from pathlib import Path

from prefect import State, flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext, TaskRunContext
from prefect.states import Cancelled, Completed, Crashed, Failed
from prefect.utilities.annotations import quote

from clicktower.errors import GateRefusedError
from clicktower.flows.artifacts import stage_artifacts, verdict_artifact
from clicktower.flows.monitor import Monitor, mark_crashed
from clicktower.flows.pipeline import Event
from clicktower.flows.run import Run, StoppedError, begin, workspace_at

# Set by a caller that has begun the run already, so as to work while the server loads.
begun: ContextVar[Run | None] = ContextVar("begun", default=None)


def _unsuccessful(run: Run, message: str) -> State:
    """Returned, not raised: Prefect would bury the message under a traceback."""
    assert run.error
    if run.stop:
        return (Cancelled if run.stop.on_purpose else Crashed)(message=message, data=run.error)
    name = "Refused" if run.error.exit_status == GateRefusedError.exit_status else "Failed"
    return Failed(name=name, message=message, data=run.error)


# DVC decides what is up to date, so Prefect neither caches nor stores results.
@task(cache_policy=NO_CACHE, persist_result=False)
def run_stage(stage: str, run: Run, monitor: Monitor) -> State:
    context, log = TaskRunContext.get(), get_run_logger()
    assert context
    task_run = context.task_run

    def listen(event: Event) -> None:
        if event["kind"] == "log":
            log.log(event["level"], event["message"])
        elif event["kind"] == "progress":
            monitor.progress(task_run.id, f"{stage}: {event['what']}", event["share"])

    end = run.attempt(stage, listen, task_run.run_count)
    with suppress(OSError, ValueError, KeyError):  # a stage that failed may have written nothing, or half
        for artifact in stage_artifacts(run.workspace, stage):
            monitor.show(task_run.id, artifact)
    if stage == "publish" and (verdict := run.verdict()):
        monitor.show(task_run.id, verdict_artifact(verdict))
    if end:
        return Completed(name="Completed" if end["changed"] else "Skipped", message=end["outcome"])
    return _unsuccessful(run, str(run.error)) if run.error else Failed(message="a passing fault")


@task(name="refresh", task_run_name="refresh", cache_policy=NO_CACHE, persist_result=False, retries=0)
def refresh_catalog(run: Run) -> State:
    done, said = run.refresh()
    get_run_logger().log(logging.INFO if done else logging.WARNING, said)
    return Completed(message=said) if done else Failed(message=said)


def _run_stages(run: Run, monitor: Monitor) -> None:
    states: dict[str, State] = {}
    for stage, needs in run.needs.items():
        stage_task = run_stage.with_options(
            name=stage,
            task_run_name=stage,
            retries=run.settings.run.retries,
            retry_condition_fn=lambda *_, **__: run.error is None,
        )
        before = [states[need] for need in needs]
        states[stage] = stage_task(stage, quote(run), quote(monitor), wait_for=before, return_state=True)
        if not states[stage].is_completed():
            run.fail(
                RuntimeError(states[stage].message), stage
            )  # it has a better reason, unless Prefect failed
            return


@flow(name="clicktower-nightly", persist_result=False, retries=0)
def nightly(workspace: str, force: bool = False) -> State:
    """Run each stage that is out of date. If nothing is published, refresh the live release's catalog."""
    context = FlowRunContext.get()
    assert context and context.flow_run
    with ExitStack() as stack:
        if (run := begun.get()) is None:
            run = stack.enter_context(begin(workspace_at(Path(workspace)), force=force))
            run.check_inputs()
        stack.enter_context(run.stopped_by_signals())  # Prefect has just taken SIGTERM for itself
        run.journal.flow_run = context.flow_run.id

        def cancel() -> None:
            run.stop = StoppedError("cancelled", on_purpose=True)

        monitor = stack.enter_context(closing(Monitor(context.flow_run.id, cancel)))
        if killed := run.killed_flow_run:
            monitor.later(lambda client: mark_crashed(client, killed, "The run was killed."))
        _run_stages(run, monitor)
        if run.needs_refresh():
            refresh_catalog(quote(run), return_state=True)
        night = run.finish()
        level = logging.ERROR if run.error else logging.WARNING if run.stale_log else logging.INFO
        get_run_logger().log(level, night.message)
    return _unsuccessful(run, night.message) if run.error else Completed(message=night.message)
