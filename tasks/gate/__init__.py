"""The gate: whether a candidate may take over from the live release."""

import json
from functools import cached_property
from typing import Any

import pyarrow.parquet as pq

from clicktower import release
from clicktower.catalog import Catalog
from clicktower.corrections import Corrections
from clicktower.errors import InputError, ReleaseError
from clicktower.ranker import Mode
from clicktower.registry import State
from clicktower.search import Searcher
from clicktower.settings import Settings
from clicktower.tasks.bundle import assemble
from clicktower.tasks.editions import trained_editions
from clicktower.tasks.evaluate.pages import PAGES, FirstPages
from clicktower.tasks.gate.comparing import MIN_SEARCHES, Pages, Trial, paired_test
from clicktower.tasks.gate.soundness import check_bad_cases, check_coverage, check_recall, check_size
from clicktower.tasks.gate.trec import read_run
from clicktower.tasks.gate.unseen import find_unseen
from clicktower.tasks.releasing.files import link_tree, scratch
from clicktower.tasks.tables import Searches, Split
from clicktower.tasks.verdict import Check, Comparison, Findings, Status
from clicktower.text import query_key
from clicktower.users import ItemIds
from clicktower.workspace import Workspace

# Queries on which the final edition is tried. A broken one loses by far more than these can miss.
FINAL_DENSE, FINAL_HYBRID = 1000, 150


def check_bm25(metrics: dict[str, Any], settings: Settings) -> tuple[Check, Comparison | None]:
    searches, needed, found = metrics["test_searches"], settings.evaluate.min_searches, None
    if gain := metrics.get("gain_over_bm25"):
        found = Comparison(
            searches, metrics["hybrid"], metrics["bm25"], gain["ndcg@10"], gain["standard_error"]
        )
    if searches < needed or found is None:
        few = f"{searches} test searches are under {needed}"
        return Check(
            "bm25", Status.SKIPPED, f"{few}, so it has the fixed blend and was not compared with BM25"
        ), found
    return paired_test("bm25", found, "BM25", "test searches", settings.publish.confidence), found


def check_age(data: dict[str, Any], state: State) -> Check:
    """`data` describes the candidate's, as each release's entry does its own."""
    live = (state.entry(state.model) or {}).get("data")
    if live is None:
        return Check("newer data", Status.SKIPPED, "no release with a record of its data is live")
    if live["reaches"]:
        ours = f"its log ends at {data['newest']} UTC" if data["newest"] else "its log has no dated click"
        detail = f"{ours}, and the live release's ends at {live['newest']} UTC"
        if data["newest"] and data["newest"] >= live["reaches"]:
            return Check("newer data", Status.PASSED, detail)
        if data["newest"] or not data["clicks"]:
            return Check("newer data", Status.FAILED, f"it was built from older data: {detail}")
    # Without times, all that can be known is the order in which logs were first published.
    logs = [entry["data"]["files"]["clicks.parquet"] for entry in state.releases[::-1] if "data" in entry]
    ours, theirs = data["files"]["clicks.parquet"], live["files"]["clicks.parquet"]
    if ours in logs[: logs.index(theirs)] and data["clicks"] < live["clicks"]:
        detail = "it was built from older data: a smaller log, which came before the live release's"
        return Check("newer data", Status.FAILED, detail)
    return Check("newer data", Status.SKIPPED, "a log without times has no age")


class Gate:
    def __init__(self, workspace: Workspace, settings: Settings, state: State) -> None:
        self.workspace, self.settings, self.state = workspace, settings, state
        self.candidate, self.found = workspace.stage("bundle"), Findings()
        self.catalog = Catalog.load(self.candidate / release.CATALOG)

    @cached_property
    def test(self) -> Trial:
        prepared = self.workspace.stage("prepare")
        searches = Searches.load(prepared / "searches" / Split.TEST.folder)
        texts = pq.ParquetFile(prepared / "queries.parquet").read(["text"])["text"].take(searches.queries)
        return Trial.of(
            searches, texts.to_pylist(), self.catalog, ItemIds.load(self.candidate / release.ITEM_IDS)
        )

    def _scored(self, trial: Trial, mode: Mode) -> Pages:
        return FirstPages.load(self.workspace.stage("evaluate") / PAGES).of(trial.queries, mode)

    def _uncorrected(self, trial: Trial) -> Trial:
        """People's word outranks clicks, so leaving out a clicked item that they call wrong is no loss."""
        folder = self.candidate / release.CORRECTIONS
        return trial.without(Corrections.load(folder)) if folder.is_dir() else trial

    def _note_changes(self, against: str, trial: Trial, ours: Pages, theirs: Pages) -> None:
        self.found.changes_against = against
        self.found.won, self.found.lost = trial.changes(ours, theirs)

    def _check_final(self, searcher: Searcher) -> Check:
        """The scores are of other towers than those to be served, which have learned from the test searches.

        So these should do at least as well there. The towers are tried alone, as the click memory would hide
        their faults, and also as they would be served.
        """
        name, limits = "final edition", self.settings.publish
        check = Check(name, Status.SKIPPED, f"{self.test.searches} test searches are too few to try it on")
        trials: list[tuple[Trial, Mode, Mode, str, str]] = [
            (self.test.first(FINAL_DENSE), "dense", "dense", "its final towers are", "its scored ones"),
            (
                self._uncorrected(self.test).first(FINAL_HYBRID),
                "hybrid",
                "bm25",
                "as it is served, it is",
                "BM25",
            ),
        ]
        for trial, mode, other, subject, baseline in reversed(trials):
            if trial.searches >= MIN_SEARCHES and check.status != Status.FAILED:
                found = trial.compare(trial.ask(searcher, mode), self._scored(trial, other))
                searches = "test searches that it has learned from"
                check = paired_test(
                    name, found, baseline, searches, limits.confidence, limits.tolerance, subject
                )
        return check

    def _check_live(self) -> Check:
        workspace, state, limits = self.workspace, self.state, self.settings.publish
        if state.live is None:
            return Check("live", Status.SKIPPED, "no release is live")
        live, model = workspace.releases / state.live, workspace.releases / str(state.model)
        try:
            theirs = Searcher(live)
        except ReleaseError as error:
            return Check("live", Status.SKIPPED, f"the live release cannot be opened ({error})")
        reaches = (state.entry(state.model) or {}).get("data", {}).get("reaches")
        with scratch(workspace.state / "gate") as work:
            unseen = find_unseen(workspace, self.settings, self.test, model, live, reaches, work)
            trial = self._uncorrected(unseen.trial)
            if trial.searches < MIN_SEARCHES:
                few = f"only {trial.searches} test searches are" if trial.searches else "no test search is"
                return Check(
                    "live", Status.SKIPPED, f"{few} new to the live release, so they were not compared"
                )
            assemble(workspace, work / "scored", trained_editions(workspace)[0], Split.TRAIN)
            unseen.memory.save(work / "scored" / release.MEMORY)
            for part in (release.ITEM_IDS, release.FIELDS):
                link_tree(self.candidate / part, work / "scored" / part)
            release.seal(work / "scored")
            pages = trial.ask(Searcher(work / "scored")), trial.ask(theirs)
        self.found.metrics["live"] = found = trial.compare(*pages)
        self._note_changes("live", trial, *pages)
        searches = "searches that neither has seen"
        return paired_test("live", found, "the live release", searches, limits.confidence, limits.tolerance)

    def _check_run(self) -> Check:
        limits = self.settings.publish
        run = read_run(self.workspace.root, limits)
        trial = self.test.only([query_key(text) in run for text in self.test.texts])
        if trial.searches < MIN_SEARCHES:
            return Check(
                "trec", Status.SKIPPED, f"{limits.baseline_run} answers only {trial.searches} test searches"
            )
        theirs = [trial.page_of(run[query_key(text)]) for text in trial.texts]
        if not any(theirs):
            raise InputError(f"{limits.baseline_run} names no item of the catalog for any test search.")
        self.found.metrics["trec"] = found = trial.compare(self._scored(trial, "hybrid"), theirs)
        return paired_test("trec", found, "the shop's own engine", "test searches", limits.confidence)

    def judge(self, data: dict[str, Any]) -> Findings:
        """`data` describes what the candidate was built from."""
        workspace, settings, checks = self.workspace, self.settings, self.found.checks
        metrics = json.loads((self.candidate / release.METRICS).read_text())
        if "fault" in metrics:
            # Nothing else can be measured on such towers.
            return Findings([Check("towers", Status.FAILED, metrics["fault"])])
        checks.append(
            Check("towers", Status.PASSED, "their vectors are finite, and differ from text to text")
        )
        check, compared = check_bm25(metrics, settings)
        if compared:
            self.found.metrics["bm25"] = compared
            self._note_changes(
                "bm25", self.test, self._scored(self.test, "hybrid"), self._scored(self.test, "bm25")
            )
        checks += [check, self._check_live(), *([self._check_run()] if settings.publish.baseline_run else [])]
        searcher = Searcher(self.candidate)
        validated = pq.ParquetFile(workspace.stage("validate") / "catalog.parquet").read()
        checks += [
            self._check_final(searcher),
            check_recall(workspace, self.candidate, settings),
            check_coverage(searcher, self.candidate, validated, settings.seed),
            check_bad_cases(workspace, searcher),
            check_age(data, self.state),
        ]
        if live_items := (self.state.entry(self.state.live) or {}).get("items"):
            checks.append(check_size(len(self.catalog), live_items, settings))
        return self.found
