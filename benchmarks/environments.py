"""The peers' environments, apart from the product's. Each is made in build/ when it is first needed."""

import subprocess
import sys
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = {
    "peers": (
        "torch==2.13.0",
        "sentence-transformers==6.3.0",
        "faiss-cpu==1.16.1",
        "bm25s==0.3.18",
        *("numba", "fastapi", "uvicorn[standard]", "pyarrow"),
        *("opencc", "pystemmer", "xxhash"),  # for clicktower's tokeniser
    ),
    # These two pin NumPy or pandas to versions of their own.
    "autofaiss": ("autofaiss==2.18.0", "faiss-cpu==1.16.1", "pyarrow<21"),
    "pandas": ("great-expectations>=1.25,<2", "pandas", "pyarrow"),
}


def python_of(name: str) -> Path:
    folder, listing = ROOT / "build" / name, "\n".join(PACKAGES[name])
    python, installed = folder / "bin" / "python", folder / "installed"
    folder.parent.mkdir(exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not installed.exists() or installed.read_text() != listing:
            if not python.exists():
                subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            install = [python, "-m", "pip", "install", "--quiet", *PACKAGES[name]]
            subprocess.run(install, check=True, stdout=sys.stderr)
            installed.write_text(listing)
    return python
