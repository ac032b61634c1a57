"""The folder that holds generated kernels and their machine code."""

from __future__ import annotations

import atexit
import functools
import os
import shutil
import tempfile
from pathlib import Path

import platformdirs


@functools.cache
def cache_folder() -> Path:
    """A folder that only this user can write, since cached code gets executed."""
    root = os.environ.get("FGDSL_CACHE") or platformdirs.user_cache_dir("fgdsl")
    folder = Path(root) / "kernels"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK) and _is_private(folder):
            return folder
    except OSError:
        pass
    temporary = tempfile.mkdtemp(prefix="fgdsl-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    return Path(temporary)


def _is_private(folder: Path) -> bool:
    status = folder.stat()
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
