"""Environments of their own, for runtimes that cannot share one with TensorFlow."""

import fcntl
import os
import subprocess
import sys
import venv


def python_with(config, name, *installs):
    """
    A Python in which each list of pip arguments has been installed.

    It is kept in pytest's cache. ``NENGO_DL_<NAME>_PYTHON`` names a ready one instead.
    """
    if ready := os.environ.get(f"NENGO_DL_{name.upper()}_PYTHON"):
        return ready
    folder = config.cache.mkdir(f"{name}-{sys.version_info[0]}.{sys.version_info[1]}")
    python = folder / "bin/python"
    done = folder / "installed"
    # Parallel test processes share the folder.
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists() or done.read_text() != repr(installs):
            venv.create(folder, clear=True, with_pip=True)
            for arguments in installs:
                pip = [python, "-I", "-m", "pip", "install", "--quiet", "--no-compile"]
                subprocess.run([*pip, *arguments], check=True)
            done.write_text(repr(installs))
    return str(python)


def run_in(python, code, *arguments):
    """What ``code`` prints there, where this package cannot be imported."""
    command = [python, "-I", "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
