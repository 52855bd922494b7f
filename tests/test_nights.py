"""The parts of a night that need no Prefect: alerts, stale logs, passing faults and the thread limit."""

import errno
import json
import logging
import os
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest
from nights import SECRET, inbox
from shops import write_shop

from clicktower.cli.main import main
from clicktower.flows.alerts import URL_VARIABLE, send_alert, stale_log
from clicktower.flows.artifacts import verdict_artifact
from clicktower.params import write_params
from clicktower.settings import Alerts, Settings
from clicktower.tasks.runner import is_passing, thread_limit
from clicktower.tasks.verdict import Check, Outcome, Status, Verdict


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    workspace = write_shop(tmp_path, [("A", "mug")], [("mug", "A")])
    write_params(workspace.params, Settings())
    monkeypatch.chdir(tmp_path)
    return workspace


def test_an_alert_arrives_and_a_wrong_url_is_never_quoted(workspace, monkeypatch, capsys, caplog):
    caplog.set_level(logging.DEBUG, "apprise")
    with inbox() as (url, alerts):
        for given, status in ((url, 0), (f"{url}-wrong", 1), (f"unknown://{SECRET}", 2), ("", 2)):
            monkeypatch.setenv(URL_VARIABLE, given)
            assert main(["schedule", "--test-alert"]) == status
    assert [alert["message"] for alert in alerts] == ["Alerts reach you."]
    assert SECRET not in "".join(capsys.readouterr()) + caplog.text


def test_an_alert_quotes_no_rows_and_a_long_reason_crowds_out_nothing(workspace, monkeypatch):
    with inbox() as (url, alerts):
        monkeypatch.setenv(URL_VARIABLE, url)
        send_alert(workspace, "failed", "Bad.\n    log.csv line 2: 'private'\n" + "x" * 5000, "", "Report: r")
    first, cut, last = alerts[0]["message"].splitlines()
    assert (first, last) == ("Bad.", "Report: r")
    assert len(cut) < 1000


@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize(("age", "limit", "is_stale"), [(1, 2, False), (4, 2, True), (400, None, False)])
def test_a_log_is_stale_by_its_newest_day_or_else_its_newest_file(workspace, has_times, age, limit, is_stale):
    newest = datetime.now(UTC) - timedelta(age)
    days = [{"day": "2020-01-01"}, {"day": str(newest.date())}] * has_times
    (workspace.output("validate") / "report.json").write_text(json.dumps({"days": days}))
    os.utime(
        workspace.root / "data/raw/clicks/log.csv", (0, time.time() if has_times else newest.timestamp())
    )
    found = stale_log(workspace, Settings(alerts=Alerts(max_log_age_days=limit)))
    assert str(newest.date()) in found if is_stale else found is None


def test_only_faults_that_may_pass_are_worth_a_retry():
    wrapped = RuntimeError("the download failed")
    wrapped.__cause__ = ConnectionResetError()
    assert all(map(is_passing, (wrapped, MemoryError(), OSError(errno.ESTALE, "stale handle"))))
    assert not any(map(is_passing, (OSError(errno.ENOSPC, "full"), PermissionError(), KeyError("bug"))))


def test_a_query_in_the_verdict_stays_text():
    query = "mug\n\n![](http://shop.example/x) ``` <b>"
    checks = [Check("bad cases", Status.FAILED, query)]
    page = verdict_artifact(Verdict("c", None, None, Outcome.REFUSED, query, checks))["data"]
    assert [line[:4] for line in page.splitlines() if "shop.example" in line] == ["    "] * 2


def test_the_thread_limit_reaches_each_library():
    script = (
        "import faiss, pyarrow, torch; from clicktower.tasks.database import connect\n"
        "with connect() as db: [(duck,)] = db.sql(\"SELECT current_setting('threads')\").fetchall()\n"
        "print(torch.get_num_threads(), faiss.omp_get_max_threads(), pyarrow.cpu_count(), duck)"
    )
    env = os.environ | {"OMP_NUM_THREADS": "2"} | thread_limit(1)
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == "1 1 1 1\n"
