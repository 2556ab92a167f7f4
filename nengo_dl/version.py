"""The package's name and version. ``setup.py`` reads them from here."""

name = "nengo-dl"
version_info = (4, 0, 0)
dev = None
version = ".".join(map(str, version_info))
copyright = "Copyright (c) 2026 The nengo_dl developers"
