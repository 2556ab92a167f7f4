"""Sphinx settings. ``sphinx-build -W docs docs/_build`` also runs every notebook."""

import inspect
import os
from typing import Any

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
nb_merge_streams = True
nb_output_stderr = "remove"  # TensorFlow's start-up log

autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True

html_theme = "furo"
html_title = f"nengo_dl {release}"
html_copy_source = False


def _constructor(app: Any, what: str, name: str, obj: Any, *rest: Any) -> Any:
    """The arguments of ``__init__``, which Keras and Nengo hide behind ``*args``."""
    if what != "class" or rest[1] != "(*args, **kwargs)":
        return None
    _, *parameters = inspect.signature(obj.__init__).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters]
    return str(inspect.Signature(plain)), None


def setup(app: Any) -> None:
    """Sphinx calls this."""
    app.connect("autodoc-process-signature", _constructor)
