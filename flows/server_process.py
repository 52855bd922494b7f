"""Prefect's server, on a listening socket that it is given."""

import asyncio
import gc
import os
import shutil
import socket
import sqlite3
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

from clicktower.flows.processes import lines_from_parent

# The UI may not be framed, and may talk to nothing but this server.
POLICY = b"default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"


def own_pages_only(app: Any) -> Callable:
    """Refuse a request that another site's page makes, also under a name of its own that leads here."""
    from starlette.responses import PlainTextResponse

    async def guarded(scope: dict, receive: Callable, send: Callable) -> None:
        async def send_with_policy(message: dict) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", []), (b"content-security-policy", POLICY)]
            await send(message)

        if scope["type"] != "lifespan":
            headers = dict(scope["headers"])
            host = headers.get(b"host", b"")
            is_local = host.partition(b":")[0] in (b"127.0.0.1", b"localhost")
            if not is_local or headers.get(b"origin", b"http://" + host) != b"http://" + host:
                if scope["type"] == "websocket":
                    return await send({"type": "websocket.close"})
                return await PlainTextResponse("Only this server's own pages may use it.", 403)(
                    scope, receive, send
                )
        await app(scope, receive, send_with_policy)

    return guarded


def _is_damaged(database: Path) -> bool:
    try:
        with closing(sqlite3.connect(database)) as db:
            return db.execute("PRAGMA quick_check").fetchall() != [("ok",)]
    except sqlite3.DatabaseError as error:
        # Anything else, such as a full disk, is no fault of the file.
        return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _prepare_database(home: Path) -> None:
    """Bring it up to date. Making one takes seconds, so an empty one is kept in the user's cache."""
    import prefect
    from prefect.server.database import provide_database_interface

    database, unfinished = home / "prefect.db", home / "unfinished"
    empty = user_cache_path("clicktower") / f"prefect-{prefect.__version__}.db"
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / "database.lock"):
        if database.exists() and (unfinished.exists() or _is_damaged(database)):
            print(f"{database} is damaged, and is set aside.", flush=True)
            for part in home.glob("prefect.db*"):
                part.replace(home / f"damaged-{part.name}")
        if is_new := not database.exists():
            unfinished.touch()
            if is_copy := empty.is_file() and not _is_damaged(empty):
                shutil.copyfile(empty, database)
        asyncio.run(provide_database_interface().create_db())
        unfinished.unlink(missing_ok=True)
        if is_new and not is_copy and database.exists():  # the user's settings may name another database
            with suppress(OSError, sqlite3.Error), closing(sqlite3.connect(database)) as db:
                empty.parent.mkdir(parents=True, exist_ok=True)
                db.execute("VACUUM INTO ?", [str(draft := empty.with_suffix(f".{os.getpid()}"))])
                draft.replace(empty)


def main(descriptor: str, kind: str) -> None:
    lines_from_parent()
    os.environ["PREFECT_SERVER_DATABASE_MIGRATE_ON_START"] = "false"
    gc.disable()  # loading is mostly allocation, with nothing to collect
    import uvicorn
    from prefect.server.api.server import create_app

    _prepare_database(Path(os.environ["PREFECT_HOME"]))
    app = own_pages_only(create_app(ephemeral=kind != "ui"))
    gc.freeze()
    gc.enable()
    config = uvicorn.Config(app, log_level="warning", lifespan="on")
    uvicorn.Server(config).run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    main(*sys.argv[1:])
