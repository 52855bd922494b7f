"""Arguments in, exit status out."""

import argparse
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from clicktower.cli import INPUTS
from clicktower.errors import ClicktowerError
from clicktower.presets import PRESETS
from clicktower.tasks import STAGES

VERDICTS = ("good", "bad", "withdraw")


def _add_search_options(command: argparse.ArgumentParser) -> None:
    option = command.add_argument
    option("--k", type=int, default=10, help="results per query, up to 1,000 (default %(default)s)")
    option("--user", metavar="ID", help="a user the release does not know searches anonymously")
    option(
        "--recent", action="append", metavar="ID", help="an item the shopper clicked; repeat it, oldest first"
    )
    option(
        "--filter",
        action="append",
        default=[],
        metavar="FIELD=VALUE",
        help="such as in_stock=yes; repeat it for more fields, or for more values of one",
    )
    option(
        "--cutoff",
        action=argparse.BooleanOptionalAction,
        help="leave out hybrid results that have little to do with the query (default: unless --trec)",
    )


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="clicktower",
        description="Product search learned from a shop's clicks.",
        epilog="Exit status: 0 done or up to date, 1 failure, 2 bad input or usage, 3 refused by the gate.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(module=module)
        return command

    demo = add("demo", "building", "simulate a shop, run the pipeline and show some searches")
    demo.add_argument("folder", type=Path, metavar="DIR")
    demo.add_argument("--items", type=int, default=1500, help="in the catalog (default %(default)s)")
    demo.add_argument("--searches", type=int, default=4000, help="in the log (default %(default)s)")

    init = add("init", "building", "make a workspace for a shop's own files")
    init.add_argument("folder", type=Path, metavar="DIR")
    for table in INPUTS:
        required = table in ("catalog", "clicks")
        init.add_argument(
            f"--{table}", type=Path, metavar="PATH", required=required, help="a file or a folder of files"
        )
    init.add_argument("--preset", metavar="NAME", help=f"start from other settings: {', '.join(PRESETS)}")

    add("validate", "checking", "check the shop's files, and show what would be kept and set aside")

    run = add("run", "building", "run the nightly flow once, in this workspace")
    run.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="write to params.yaml first"
    )
    run.add_argument("--force", action="store_true", help="publish even if the gate refuses, on the record")

    schedule = add("schedule", "scheduling", "run the flow every night, with Prefect's server and UI")
    schedule.add_argument("--cron", help="instead of schedule.cron, such as '0 2 * * *'")
    schedule.add_argument("--timezone", metavar="ZONE", help="instead of schedule.timezone")
    schedule.add_argument("--port", type=int, help="instead of schedule.port")
    schedule.add_argument(
        "--test-alert", action="store_true", help="only send an alert, to see that it arrives"
    )

    search = add("search", "searching", "search the live release")
    what = search.add_mutually_exclusive_group(required=True)
    what.add_argument("query", nargs="?", metavar="QUERY")
    what.add_argument(
        "--queries",
        type=Path,
        metavar="FILE",
        help="a table with the columns query_id, query and optionally user_id",
    )
    search.add_argument("--mode", choices=("hybrid", "dense", "bm25"), default="hybrid")
    _add_search_options(search)
    form = search.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="one JSON object per query")
    form.add_argument("--trec", action="store_true", help="a TREC run")

    explain = add("explain", "explaining", "show why an item ranks where it does, or is not returned")
    explain.add_argument("query", metavar="QUERY")
    explain.add_argument("item_id", metavar="ITEM_ID")
    _add_search_options(explain)
    explain.add_argument("--json", action="store_true")

    block = add("block", "blocking", "take items out of every search now, or list those that are out")
    block.add_argument("item_ids", nargs="*", metavar="ITEM_ID")
    unblock = add("unblock", "blocking", "let blocked items be found again")
    unblock.add_argument("item_ids", nargs="+", metavar="ITEM_ID")

    serve = add("serve", "serving", "serve the live release over HTTP, with a search page")
    serve.add_argument(
        "--host", default="127.0.0.1", help="beyond loopback it needs a token (default %(default)s)"
    )
    serve.add_argument("--port", type=int, default=8000, help="0 picks a free one (default %(default)s)")
    serve.add_argument(
        "--workers", type=int, default=1, help="processes, up to one a core (default %(default)s)"
    )
    serve.add_argument("--token-file", type=Path, metavar="FILE", help="instead of $CLICKTOWER_TOKEN")
    serve.add_argument("--label", action="store_true", help="let the page record labels in this workspace")

    label = add("label", "correcting", "record a bad case, which holds from the next run")
    label.add_argument("query", metavar="QUERY")
    label.add_argument("item_id", metavar="ITEM_ID")
    label.add_argument(
        "verdict",
        choices=VERDICTS,
        help="good puts the item in the top 10, bad keeps it out, withdraw takes back earlier labels",
    )

    review = add("review", "correcting", "write a sheet of the pairs most worth a person's judgement")
    review.add_argument("--rows", type=int, default=100, help="at most (default %(default)s)")

    releases = add("releases", "releasing", "list the releases, newest first")
    releases.add_argument("--json", action="store_true")

    add("worker", "working", "lend this machine to the training and embedding of a shared workspace")

    refresh = add("refresh", "releasing", "republish the live model over the current catalog and labels")
    refresh.add_argument("--force", action="store_true", help="even if the catalog has lost many items")

    rollback = add("rollback", "releasing", "make an earlier release live, and pin its model")
    rollback.add_argument("id", nargs="?", metavar="ID", help="default: the model before the live one")
    add("unpin", "releasing", "let nights replace the model that a rollback pinned")

    promote = add("promote", "releasing", "make the release that awaits promotion live")
    promote.add_argument("id", nargs="?", metavar="ID", help="stop unless it is this one")

    rebuild = add("rebuild", "releasing", "build a retained release again, and check that it is the same")
    rebuild.add_argument("id", metavar="ID")

    export = add("export", "exporting", "export a release's vectors or query encoder to another system")
    export.add_argument("target", choices=("parquet", "onnx", "elasticsearch", "opensearch", "milvus"))
    export.add_argument("--release", metavar="ID", help="default: the live one")
    export.add_argument("--out", type=Path, metavar="DIR", help="to hold its folder (default exports)")
    export.add_argument("--alias", metavar="NAME", help="of the index or collection (default clicktower)")
    export.add_argument("--uri", help="of Milvus, or FILE.db for Milvus Lite; a token goes in MILVUS_TOKEN")

    stage = add("stage", "building", "run one stage unconditionally, as dvc.yaml does")
    stage.add_argument("name", choices=STAGES, metavar="NAME")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # `label` has no options, so a query or an id that starts with a dash is just that.
    if len(words) == 4 and words[0] == "label" and words[3] in VERDICTS and words[1] != "--":
        words.insert(1, "--")
    arguments = build_parser().parse_args(words)
    # Importing large libraries is mostly allocation, with nothing for the collector to find.
    gc.set_threshold(200_000)
    try:
        status = getattr(importlib.import_module(f"clicktower.cli.{arguments.module}"), arguments.command)(
            arguments
        )
        sys.stdout.flush()
        return status or 0
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (ClicktowerError, OSError) as error:
        if not getattr(error, "already_shown", False):
            print(f"clicktower: {error}", file=sys.stderr)
        return getattr(error, "exit_status", 1)
    except KeyboardInterrupt:
        return 130
    finally:
        gc.freeze()  # spares the collection at exit
