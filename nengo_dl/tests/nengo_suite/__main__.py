"""
``python -m nengo_dl.tests.nengo_suite [pytest arguments]``

Set ``NENGO_SUITE_ENGINE=graph`` to keep every run on the Keras graph.
"""

import sys
from pathlib import Path

import pytest

if __name__ == "__main__":
    settings = Path(__file__).with_name("pytest.ini")
    sys.exit(pytest.main(["-c", str(settings), "--pyargs", "nengo", *sys.argv[1:]]))
