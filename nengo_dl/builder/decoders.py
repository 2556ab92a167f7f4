"""Solving for decoders, with one factoring for all the connections of an ensemble."""

import copy
import functools
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import nengo
import numpy as np
from nengo.builder import Model
from nengo.builder import connection as nengos
from nengo.builder.ensemble import BuiltEnsemble
from nengo.cache import DecoderCache, NoDecoderCache

from nengo_dl._support.identity import by_identity
from nengo_dl.builder import targets
from nengo_dl.builder.cores import Cores
from nengo_dl.builder.draws import drawing_from
from nengo_dl.builder.originals import is_nengos
from nengo_dl.builder.rates import rates_of
from nengo_dl.builder.ridge import Factored, Penalty, Solution, factored
from nengo_dl.builder.tuning import Tuning

# Above this many neurons, BLAS makes good use of its own threads.
_LARGE_ENSEMBLE = 1200
# Below this many activities, a solve is mostly Python, and a thread cannot help.
_WORTH_A_THREAD = 100_000
# Bytes of systems that may wait for connections with Python functions.
_WAITING_ROOM = 2**28


def _target_key(function: object, pre_slice: Any) -> Hashable:
    if isinstance(pre_slice, slice):
        return id(function), pre_slice.start, pre_slice.stop, pre_slice.step
    indices = np.asarray(pre_slice)
    return id(function), indices.dtype, indices.tobytes()


@dataclass(eq=False)
class _Demand:
    """What will be asked of one ensemble, at its own points, with one penalty."""

    #: Functions and slices that can be solved for before their connection's turn.
    foreseen: dict[Hashable, tuple[Any, Any]] = field(default_factory=dict)
    #: How many connections must wait for their turn, when their function is called.
    others: int = 0
    solutions: dict[Hashable, Solution] = field(default_factory=dict)
    system: Factored | None = None
    reserved: int = 0
    hopeless: bool = False
    ahead: Future[Factored | None] | None = None

    def meet(self, tuning: Tuning, penalty: Penalty) -> Factored | None:
        """Factor the system, and solve for what was foreseen."""
        system = None if self.hopeless else factored(tuning, penalty)
        self.hopeless = system is None
        while system is not None and self.foreseen:
            key, (function, pre_slice) = self.foreseen.popitem()
            with np.errstate(all="ignore"):  # Each warns when its turn comes.
                values = targets.at_once(function, tuning.points[:, pre_slice])
                self.solutions[key] = system.solve(values)
        return system


class Decoders:
    """The build function of solvers, for one network. Nengo's does what this cannot."""

    def __init__(self, model: Model, network: nengo.Network, cores: Cores) -> None:
        self._model, self._cores = model, cores
        self._room = _WAITING_ROOM
        self._latest: tuple[_Demand, Factored | None] | None = None
        self._demands: dict[tuple[nengo.Ensemble, Penalty], _Demand] = {}
        self._penalties: dict[nengo.Ensemble, list[Penalty]] = {}
        self._built: list[nengo.Ensemble] = []
        self._as_built: dict[nengo.Ensemble, BuiltEnsemble] = {}
        self._penalty_of = by_identity(Penalty.of)
        self._rates_of = by_identity(rates_of)
        self._replaceable = is_nengos(
            nengos.build_decoders,
            nengos.get_eval_points,
            nengos.get_targets,
            nengos.solve_for_decoders,
        )
        for conn in network.all_connections:
            if type(pre := conn.pre_obj) is nengo.Ensemble and conn.eval_points is None:
                self._foresee(pre, conn.solver, conn.function, conn.pre_slice)
        for probe in network.all_probes:
            if type(probe.obj) is nengo.Ensemble and probe.attr == "decoded_output":
                whole = slice(None) if probe.slice is None else probe.slice
                self._foresee(probe.obj, probe.solver, None, whole)

    def _foresee(
        self, ens: nengo.Ensemble, solver: Any, function: Any, pre_slice: Any
    ) -> None:
        if (penalty := self._penalty_of(solver)) is None:
            return
        if (demand := self._demands.get((ens, penalty))) is None:
            demand = self._demands[ens, penalty] = _Demand()
            self._penalties.setdefault(ens, []).append(penalty)
        if targets.is_elementwise(function):
            demand.foreseen[_target_key(function, pre_slice)] = function, pre_slice
        else:
            demand.others += 1

    def note_built(self, ens: nengo.Ensemble) -> None:
        """Say that the systems of ``ens`` can be factored from now on."""
        self._built.append(ens)
        self._as_built[ens] = self._model.params[ens]

    def _tuning(self, ens: nengo.Ensemble, points: np.ndarray) -> Tuning | None:
        built, curves = self._model.params[ens], self._rates_of(ens.neuron_type)
        if curves is None or len(points) < len(built.gain):
            return None  # With fewer points than neurons, Nengo solves the dual system.
        directions = built.encoders.T / ens.radius
        arrays = (points, directions, built.gain, built.bias)
        if any(array.dtype != np.float64 for array in arrays):
            return None
        if not built.gain.shape == built.bias.shape == directions.shape[1:]:
            return None
        return Tuning(*arrays, curves)

    def build(
        self,
        model: Model,
        solver: nengo.solvers.Solver,
        conn: nengo.Connection,
        rng: np.random.RandomState,
    ) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """The evaluation points, the decoders and the solver's report."""
        ens, penalty = conn.pre_obj, self._penalty_of(solver)
        if penalty is None or ens.n_neurons > _LARGE_ENSEMBLE:
            share_cores = self._cores.release
        else:
            share_cores = self._cores.take
        (share_cores if conn.eval_points is None else self._cores.release)()
        if (
            penalty is None
            or not self._replaceable
            or (type(conn), type(ens)) != (nengo.Connection, nengo.Ensemble)
            or type(model.decoder_cache) not in (DecoderCache, NoDecoderCache)
            or self._rates_of(ens.neuron_type) is None
        ):
            return nengos.build_solver(model, solver, conn, rng)
        points = nengos.get_eval_points(
            model, conn, drawing_from(conn.eval_points, rng)
        )
        values = targets.targets_of(conn, points)
        share_cores()
        decoders, report = self._through_cache(conn, penalty, points, values, rng)
        return points, decoders.T, report

    def _through_cache(
        self,
        conn: nengo.Connection,
        penalty: Penalty,
        points: np.ndarray,
        values: np.ndarray,
        rng: np.random.RandomState,
    ) -> Solution:
        ens, cache = conn.pre_obj, self._model.decoder_cache
        built, tuning = self._model.params[ens], self._tuning(ens, points)

        def projected() -> np.ndarray:
            return np.dot(points, built.encoders.T / ens.radius)

        def solve(*_: Any, rng: np.random.RandomState) -> Solution:
            if tuning is not None and (
                ours := self._solve(conn, tuning, penalty, values)
            ):
                return ours
            self._cores.release()
            x = projected()
            return nengos.solve_for_decoders(
                conn, built.gain, built.bias, x, values, rng
            )

        if isinstance(cache, NoDecoderCache) or not self._model.seeded[conn]:
            return solve(rng=rng)
        # The key is Nengo's, so that the two builders share entries. A matrix too large
        # to exist enters it by its two factors.
        if tuning is None or tuning.is_one_block:
            x = projected()
        else:
            x = np.concatenate([points, tuning.directions.T])
        return cache.wrap_solver(solve)(
            conn, built.gain, built.bias, x, values, rng=rng
        )

    def _solve(
        self, conn: nengo.Connection, tuning: Tuning, penalty: Penalty, values: Any
    ) -> Solution | None:
        """None if Nengo must do it: it knows what to say of a bad system, too."""
        if values.ndim != 2 or values.dtype != np.float64:
            return None
        if len(values) != len(tuning.points) or not np.isfinite(values).all():
            return None
        ens, function = conn.pre_obj, conn.function
        # Someone's build function may have replaced what was built, since we looked.
        unchanged = self._as_built.get(ens) is self._model.params[ens]
        shared = unchanged and conn.eval_points is None
        demand = (shared and self._demands.get((ens, penalty))) or _Demand()
        self._look_ahead(demand)
        if demand.ahead is not None:
            demand.system, demand.ahead = demand.ahead.result(), None
        if targets.is_elementwise(function):
            key = _target_key(function, conn.pre_slice)
            if key in demand.foreseen:
                self._system(demand, tuning, penalty)
            if key in demand.solutions:
                decoders, report = demand.solutions[key]
                return decoders.copy("K"), {k: copy.copy(v) for k, v in report.items()}
        system = self._system(demand, tuning, penalty)
        demand.others -= 1
        if demand.others <= 0:
            self._room += demand.reserved
            demand.system, demand.reserved = None, 0
        return None if system is None else system.solve(values)

    def _reserve(self, demand: _Demand, tuning: Tuning) -> bool:
        """Whether the system is needed again, and there is room to keep it."""
        size = 8 * (tuning.size + len(tuning.gain) ** 2)
        if demand.others > 0 and not demand.reserved and size <= self._room:
            self._room -= size
            demand.reserved = size
        return demand.reserved > 0

    def _system(
        self, demand: _Demand, tuning: Tuning, penalty: Penalty
    ) -> Factored | None:
        if demand.system is not None:
            return demand.system
        if self._latest is None or self._latest[0] is not demand:
            self._latest = None  # Two large factors must not exist at once.
            self._latest = demand, demand.meet(tuning, penalty)
        if self._reserve(demand, tuning):
            demand.system = self._latest[1]
        return self._latest[1]

    def _look_ahead(self, now: _Demand) -> None:
        """Once the cache has missed, factor the ensembles built so far, in threads."""
        if self._cores.taken < 2:
            return
        ensembles, self._built = self._built, []
        for ens in ensembles:
            points = self._model.params[ens].eval_points
            size = len(points) * ens.n_neurons
            if size < _WORTH_A_THREAD or ens.n_neurons > _LARGE_ENSEMBLE:
                continue
            if (tuning := self._tuning(ens, points)) is None:
                continue
            for penalty in self._penalties.pop(ens, ()):
                demand = self._demands[ens, penalty]
                if demand is now or demand.hopeless or demand.solutions:
                    continue
                if self._reserve(demand, tuning) or not demand.others:
                    work = functools.partial(_meet_ahead, demand, tuning, penalty)
                    demand.ahead = self._cores.submit(work)


def _meet_ahead(demand: _Demand, tuning: Tuning, penalty: Penalty) -> Factored | None:
    system = demand.meet(tuning, penalty)
    return system if demand.reserved else None
