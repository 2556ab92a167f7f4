"""Nengo's own tests, run against our simulator."""

import os

import nengo

import nengo_dl


class Simulator(nengo_dl.Simulator):
    """Ours at Nengo's precision, so that none of its tolerances is loosened."""

    def __init__(self, *args, **kwargs):
        kwargs.setdefault("dtype", nengo.rc.float_dtype.name)
        kwargs.setdefault("engine", os.environ.get("NENGO_SUITE_ENGINE"))
        super().__init__(*args, **kwargs)
