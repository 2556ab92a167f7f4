import pytest
import threadpoolctl

from nengo_dl.builder import decoders, ridge


@pytest.fixture
def factorings(monkeypatch):
    """The activity matrices that our own solver has factored."""
    seen = []

    def counted(tuning, penalty):
        system = ridge.factored(tuning, penalty)
        if system is not None:
            seen.append(tuning)
        return system

    monkeypatch.setattr(decoders, "factored", counted)
    return seen


@pytest.fixture
def two_threads(monkeypatch):
    """BLAS may use two threads, and even small solves go to threads of ours."""
    import scipy.linalg  # noqa: F401

    monkeypatch.setattr(decoders, "_WORTH_A_THREAD", 0)
    with threadpoolctl.threadpool_limits(2, user_api="blas"):
        yield
