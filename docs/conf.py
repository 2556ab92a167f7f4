"""Sphinx settings. ``sphinx-build -W docs docs/_build`` also runs every notebook."""

import os

import nengo_dl

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

project = "nengo_dl"
release = nengo_dl.__version__
copyright = nengo_dl.__copyright__.removeprefix("Copyright (c) ")

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "**/.ipynb_checkpoints"]
default_role = "code"
myst_heading_anchors = 3

nb_execution_mode = "cache"
nb_execution_cache_path = os.path.join(os.path.dirname(__file__), "_build", ".cache")
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 600
nb_output_stderr = "remove"  # TensorFlow's start-up log

autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True

html_theme = "furo"
html_title = f"nengo_dl {release}"
html_copy_source = False
