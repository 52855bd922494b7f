"""Running `clicktower serve` for a test, on loopback."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx

from clicktower import release
from clicktower.registry import Registry

COMMAND = [sys.executable, "-P", "-c", "import sys; from clicktower.cli.main import main; sys.exit(main())"]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


@contextmanager
def serving(root, *options, token=""):
    """A client, which also has the server's `process`, `log` file and `scratch` folder."""
    scratch, log = root / "tmp", root / "server.log"
    scratch.mkdir(exist_ok=True)
    with log.open("w") as file:
        process = subprocess.Popen(
            [*COMMAND, "serve", "--port", "0", *options],
            cwd=root,
            env={**os.environ, "TMPDIR": str(scratch), "CLICKTOWER_TOKEN": token},
            stderr=file,
        )
    try:
        eventually(lambda: "http://" in log.read_text() or process.poll() is not None)
        address = re.search(r"http://\S+", log.read_text())
        assert address, log.read_text()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with httpx.Client(base_url=address[0], headers=headers, trust_env=False, timeout=60) as client:
            client.process, client.log, client.scratch = process, log, scratch
            yield client
    finally:
        process.terminate()
        process.wait()


def another_release(releases, cutoff):
    """The live release with another cut-off, on disk but not yet live. Returns its id."""
    draft = shutil.copytree(releases / Registry(releases).live(), releases / "draft")
    (draft / release.CUTOFF).write_text(f'{{"relevance": {cutoff}}}')
    name = release.seal(draft)
    draft.rename(releases / name)
    return name


def make_live(releases, name):
    Registry(releases).switch(name, {"verdict": "a test"})
