"""Exact solves against QuantEcon and mdpsolver, and the stand-in against pymdptoolbox."""

import contextlib
import io
import time
import warnings
from functools import lru_cache, partial

import gymnasium
import numpy as np
from harness import BACKENDS, Case, Job, Table, against_best_rival
from scipy import sparse

import fastql as fq
from fastql.compat import mdptoolbox as stand_in

TOLERANCE = 1e-6


def arrays(mdp: fq.MDP, leak: float = 0.0):
    """Rivals know no terminations, so those lead to one more state, which absorbs."""
    P, r = mdp.P * (1 - leak), np.array(mdp.r)
    lost = np.round(1 - P.sum(axis=1), 12)
    if lost.any():
        absorbing = sparse.csr_array(np.ones((mdp.n_actions, 1)))
        P = sparse.block_array(
            [[P, sparse.csr_array(lost[:, None])], [None, absorbing]], format="csr"
        )
        r = np.vstack([r, np.zeros(mdp.n_actions)])
    return sparse.csr_array(
        (P.data, P.indices.astype(np.int32), P.indptr.astype(np.int32)), P.shape
    ), r


def dense():
    rng = np.random.default_rng(0)
    return rng.dirichlet(np.ones(1000), (1000, 10)), rng.random((1000, 10))


def queue(n: int = 5000):
    state, action, event = (x.ravel() for x in np.indices((n, 3, 3)))
    service = np.array([0.2, 0.35, 0.5])[action]
    p, cost = np.choose(event, [service, 0.7 - service, 0.3]), state / 100 + 0.3 * action**2
    return arrays(
        fq.MDP.from_transitions(state, action, np.clip(state + event - 1, 0, n - 1), p, -cost)
    )


def maze(n: int = 120):
    walls = [
        (r, c) for r in range(5, n - 1, 10) for c in range(n) if c != (0 if r % 20 == 15 else n - 1)
    ]
    return arrays(fq.problems.gridworld(n, walls=walls))


MAIN = {
    "Garnet 100000 x 5 x 20": lambda: arrays(fq.problems.garnet(100_000, 5, 20, rng=0)),
    "gridworld 200 x 200": lambda: arrays(fq.problems.gridworld(200)),
    "dense 1000 x 10": dense,
    "Taxi": lambda: arrays(fq.MDP.from_gymnasium(gymnasium.make("Taxi-v4"))),
}
OTHER = {
    "Garnet 50 x 3 x 4": lambda: arrays(fq.problems.garnet(50, 3, 4, rng=0)),
    "Garnet 20000 x 3 x 2": lambda: arrays(fq.problems.garnet(20_000, 3, 2, rng=0)),
    "Garnet 2000 x 50 x 10": lambda: arrays(fq.problems.garnet(2000, 50, 10, rng=0)),
    "Garnet 20000 x 4 x 5, terminating": lambda: arrays(
        fq.problems.garnet(20_000, 4, 5, rng=0), 1e-3
    ),
    "forest 10000": lambda: arrays(fq.problems.forest(10_000)),
    "queue 5000 x 3": queue,
    "maze 120 x 120": maze,
}


@lru_cache(1)
def inputs(name: str):
    return (MAIN | OTHER)[name]()


def ours(name: str, gamma: float, backend: str) -> Job:
    P, r = inputs(name)
    return lambda: fq.solve(fq.MDP(P, r, gamma), TOLERANCE, backend=backend).v, 1


def best_of(name: str, gamma: float, methods) -> Job:
    """The quickest method, each at the loosest setting whose answer meets the tolerance."""
    truth, found = fq.solve(fq.MDP(*inputs(name), gamma), 1e-9).v, []
    for method in methods:
        for setting in (2 * TOLERANCE, TOLERANCE, TOLERANCE / 100):
            if abs(np.asarray(method(setting)) - truth).max() <= TOLERANCE:
                began = time.perf_counter()
                method(setting)
                found.append((time.perf_counter() - began, len(found), partial(method, setting)))
                break
    return min(found)[2], 1


def quantecon(name: str, gamma: float) -> Job:
    from quantecon.markov import DiscreteDP

    P, r = inputs(name)
    form = (
        (r, P, gamma)
        if P.ndim == 3
        else (r.ravel(), P, gamma, *np.divmod(np.arange(r.size), r.shape[1]))
    )

    def run(method, k, epsilon):
        return DiscreteDP(*form).solve(method, epsilon=epsilon, max_iter=10**6, k=k).v

    methods = [partial(run, "mpi", k) for k in (5, 20, 100)]
    # Policy iteration factorises, which takes minutes on large random graphs, and cycles on ties.
    if not name.startswith(("gridworld", "maze", "Taxi")) and (
        "Garnet" not in name or len(r) < 1000
    ):
        methods.append(partial(run, "pi", 0))
    if len(r) < 100:  # it solves a small model sooner in dense form
        full = r, P.toarray().reshape(*r.shape, -1), gamma
        methods.append(lambda _: DiscreteDP(*full).solve("pi").v)
    return best_of(name, gamma, methods)


def nested_lists(P, r) -> dict[str, list]:
    P, lists = sparse.csr_array(P.reshape((r.size, -1))), {"rewards": r.tolist()}
    for key, flat in [("tranMatProbs", P.data), ("tranMatColumns", P.indices)]:
        rows = [row.tolist() for row in np.split(flat, P.indptr[1:-1])]
        lists[key] = [rows[i : i + r.shape[1]] for i in range(0, r.size, r.shape[1])]
    return lists


def mdpsolver(name: str, gamma: float) -> Job:
    """It takes nested lists; making those from the arrays is not counted."""
    import mdpsolver

    lists = nested_lists(*inputs(name))

    def run(algorithm, update, tolerance):
        model = mdpsolver.model()
        model.mdp(discount=gamma, **lists)
        model.solve(algorithm=algorithm, update=update, tolerance=tolerance, makeFinalCheck=False)
        return model.getValueVector()

    methods = [("mpi", "standard")]
    if name.startswith(("gridworld", "maze", "Taxi")):  # elsewhere these take thousands of sweeps
        methods += [("mpi", "gs"), ("vi", "standard")]  # its ("vi", "gs") does not end
    return best_of(name, gamma, [partial(run, *method) for method in methods])


def solves(name: str, gamma: float, target: float | None) -> Case:
    contenders = {backend: partial(ours, name, gamma, backend) for backend in BACKENDS}
    rivals = {
        "QuantEcon": partial(quantecon, name, gamma),
        "mdpsolver": partial(mdpsolver, name, gamma),
    }
    return Case(f"{name}, gamma {gamma}", contenders | rivals, target, pause=0.15)


TOOLBOX_MODELS = {
    "forest 3": lambda: stand_in.example.forest(),
    "random 30 x 4": lambda: stand_in.example.rand(30, 4),
    "dense 1000 x 4": lambda: stand_in.example.rand(1000, 4),
    "sparse forest 2000": lambda: stand_in.example.forest(2000, is_sparse=True),
}
TOOLBOX_CALLS = {
    "ValueIteration": (0.96,),
    "ValueIterationGS": (0.96,),
    "PolicyIteration": (0.96,),
    "PolicyIterationModified": (0.96,),
    "RelativeValueIteration": (),
    "FiniteHorizon": (0.96, 20),
    "QLearning": (0.96,),
}


def toolbox(original: bool, solver: str, model: str, *arguments) -> Job:
    import mdptoolbox

    np.random.seed(0)
    P, R = TOOLBOX_MODELS[model]()
    kind = getattr((mdptoolbox if original else stand_in).mdp, solver)
    repeats = 1 if "000" in model else 10

    def run():
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            for _ in range(repeats):
                (solved := kind(P, R, *arguments)).run()
        return np.array(solved.V)

    return run, repeats


def to_the_originals_accuracy() -> Job:
    truth = fq.solve(fq.problems.forest(gamma=0.96)).v
    error, n_iter = abs(toolbox(True, "QLearning", "forest 3", 0.96)[0]() - truth).max(), 1
    while (
        abs((job := toolbox(False, "QLearning", "forest 3", 0.96, n_iter))[0]() - truth).max()
        > error
    ):
        n_iter *= 2
    return job


def runs_in_the_original(solver: str, model: str) -> bool:
    return "sparse" not in model or solver not in ("ValueIterationGS", "QLearning")


TABLES = {
    "solving": Table(
        "From arrays to values within 1e-6, milliseconds",
        [solves(name, gamma, 2) for name in MAIN for gamma in (0.9, 0.99, 0.999)]
        + [solves(name, 0.99, 2) for name in OTHER],
        "times the best rival",
        against_best_rival,
        scale=1e6,
    ),
    "toolbox": Table(
        "Constructing and running a pymdptoolbox solver, milliseconds",
        [
            Case(
                f"{solver}, {model}",
                {
                    name: partial(toolbox, name == "original", solver, model, *arguments)
                    for name in ("fastql", "original")
                },
                10 if "000" in model and solver != "QLearning" else 1,
                pause=0.15 * ("000" in model),
            )
            for solver, arguments in TOOLBOX_CALLS.items()
            for model in TOOLBOX_MODELS
            if runs_in_the_original(solver, model)
        ]
        + [
            Case(
                "QLearning to the original's accuracy, forest 3",
                {
                    "fastql": to_the_originals_accuracy,
                    "original": partial(toolbox, True, "QLearning", "forest 3", 0.96),
                },
                100,
            )
        ],
        "times the original",
        lambda times: times["original"] / times["fastql"],
        scale=1e6,
    ),
}
