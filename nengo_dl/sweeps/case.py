"""Running one case, in whichever process or thread it lands."""

import contextlib
import random
import threading
import traceback
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import nengo
import numpy as np
from nengo.exceptions import ValidationError
from nengo.rc import RC_DEFAULTS

from nengo_dl._support.messages import brief
from nengo_dl.simulator import Simulator
from nengo_dl.sweeps import shipping

#: Values of ``nengo.rc``, by section and option.
RcValues = Mapping[tuple[str, str], str]

# Below this many neurons an ensemble is solved sooner than the workers can take turns
# at the index of Nengo's cache.
_WORTH_CACHING = 1000

# A case has the process' random state, its warnings and nengo.rc to itself.
_ONE_AT_A_TIME = threading.RLock()


@dataclass(frozen=True)
class Study:
    """What all the cases have in common."""

    make: Callable[..., nengo.Network]
    measure: Callable[[Simulator, nengo.Network], Any] | None
    time: float
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Notice:
    """A warning that a case gave."""

    message: str
    category: type[Warning]
    filename: str
    lineno: int


@dataclass(frozen=True)
class Outcome:
    """A pickled result, or else why there is none. Any executor can carry it."""

    pickled: bytes | None = None
    failure: str = ""
    trace: str = ""
    notices: tuple[Notice, ...] = ()

    @staticmethod
    def of_error(error: BaseException) -> "Outcome":
        """The error as text, since many cannot be pickled."""
        trace = "".join(traceback.format_exception(error))
        return Outcome(None, f"{type(error).__name__}: {error}".strip(), trace)


@dataclass(frozen=True)
class CaseWork:
    """One case. Calling it gives its `Outcome`, also after a journey as a pickle."""

    study: Study
    case: Mapping[str, Any]
    entropy: list[int]
    rc: RcValues

    def __reduce__(self) -> tuple[Any, ...]:
        # Dask takes equal pickles for one task, and would return an earlier result.
        parts = self.study, self.case, self.entropy, self.rc
        return _Parcel, (shipping.pack_job(parts), uuid.uuid4().bytes)

    def __call__(self) -> Outcome:
        with _ONE_AT_A_TIME, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            try:
                with _seeded(self.entropy), _using(self.rc):
                    pickled = self._simulate()
            except (Exception, SystemExit) as error:
                return Outcome.of_error(error)
        return Outcome(pickled, notices=tuple(map(_notice, caught)))

    def _simulate(self) -> bytes:
        study = self.study
        net = study.make(**self.case)
        if not isinstance(net, nengo.Network):
            raise ValidationError(
                f"expected it to return a nengo.Network, got {brief(net)}. Return the "
                "network alone, with what measure needs as its attributes.",
                attr="sweep.make",
            )
        small = all(ens.n_neurons < _WORTH_CACHING for ens in net.all_ensembles)
        with _using({("decoder_cache", "enabled"): "False"} if small else {}):
            sim = Simulator(net, progress_bar=False, **study.options)
        with sim:
            if study.time:
                sim.run(study.time)
            return shipping.pack_result((study.measure or _probe_data)(sim, net))


@dataclass(frozen=True)
class _Parcel:
    """A job on its way. It is opened in the call, where a fault is the case's own."""

    packed: bytes
    serial: bytes

    def __call__(self) -> Outcome:
        with _ONE_AT_A_TIME:
            try:
                with shipping.unpacked_job(self.packed) as parts:
                    return CaseWork(*parts)()
            except Exception as error:
                return Outcome.of_error(error)


def _probe_data(sim: Simulator, net: nengo.Network) -> dict[str, np.ndarray]:
    """Each probe's data, by its name."""
    return {sim.get_name(probe): np.array(sim.data[probe]) for probe in net.all_probes}


def changed_rc() -> RcValues:
    """What differs from Nengo's defaults here, and so must travel."""
    return {
        (section, option): nengo.rc.get(section, option, raw=True)
        for section, defaults in RC_DEFAULTS.items()
        for option, default in defaults.items()
        if nengo.rc.get(section, option, raw=True) != str(default)
    }


def _notice(warning: warnings.WarningMessage) -> Notice:
    """With the nearest category that the caller is sure to have."""
    category = next(
        cls
        for cls in warning.category.__mro__
        if issubclass(cls, Warning)
        and cls.__module__ in ("builtins", "nengo.exceptions")
    )
    return Notice(str(warning.message), category, warning.filename, warning.lineno)


@contextlib.contextmanager
def _using(values: RcValues) -> Iterator[None]:
    before = {key: nengo.rc.get(*key, raw=True) for key in values}
    try:
        for key, value in values.items():
            nengo.rc.set(*key, value)
        yield
    finally:
        for key, value in before.items():
            nengo.rc.set(*key, value)


@contextlib.contextmanager
def _seeded(entropy: list[int]) -> Iterator[None]:
    numpys, pythons = np.random.get_state(), random.getstate()
    np.random.seed(entropy)
    random.seed(str(entropy))
    try:
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)
