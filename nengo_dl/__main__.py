"""``python -m nengo_dl`` is the ``nengo-dl`` command."""

import sys

from nengo_dl.command.main import main

if __name__ == "__main__":
    sys.exit(main())
