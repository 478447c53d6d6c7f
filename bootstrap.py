"""Run a command in this project's own environment, which is set up first if need be.

    python3 bootstrap.py vbseg demo
    python3 bootstrap.py pytest

It needs Python 3.11 or later with pip, and installs only into .venv beside this file.
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
PYTHON = PROGRAMS / ("python.exe" if os.name == "nt" else "python")


def install() -> None:
    # An editable install holds its own copies of these two files, and the checkout's path.
    recipe = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "napari.yaml"))
    wanted = hashlib.sha256(recipe + bytes(ROOT)).hexdigest()
    stamp = ENVIRONMENT / "installed.txt"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {ENVIRONMENT}; this takes a minute or two, once.", flush=True)
    if not PYTHON.exists():
        # Debian's Python lacks ensurepip, so the caller's pip does the installing.
        venv.create(ENVIRONMENT, symlinks=os.name != "nt")
    pip = [sys.executable, "-m", "pip", "--python", str(PYTHON), "install", "--quiet"]
    if subprocess.call([*pip, "--no-compile", "--editable", ".[dev,formats]"], cwd=ROOT):
        sys.exit("The installation failed; pip's message is above.")
    stamp.write_text(wanted)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("napari-vbseg needs Python 3.11 or later.")
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    install()
    sys.exit(subprocess.call([str(PROGRAMS / sys.argv[1]), *sys.argv[2:]]))
