"""Total and average reward against Storm and mdpsolver. Each starts from a model that it has built.

The protocols are the examples that stormpy ships, with larger constants.
"""

import copy
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import solving
from harness import Case, Job, Table
from scipy import sparse

import fastql as fq

RELATIVE = 1e-6
# name: (file, constants, what is asked, the label at which play ends)
PROTOCOLS = {
    "consensus, K = 16": ("coin2", "K=16", "Rmin", "finished"),
    "consensus, K = 64": ("coin2", "K=64", "Rmax", "finished"),
    "FireWire, delay 10": ("firewire", "delay=10,fast=0.5", "Rmin", "elected"),
    "FireWire, delay 36": ("firewire", "delay=36,fast=0.5", "Rmax", "elected"),
    "wireless LAN": ("wlan0_collide", "COL=6,TRANS_TIME_MAX=315", "Pmax", "sixCollisions"),
    "CSMA": ("csma2-2", "", "Rmax", "all_delivered"),
    "leader election": ("leader4", "", "Rmax", "elected"),
}
CONTINUING = {
    "Garnet 20000 x 4 x 5": lambda: solving.arrays(fq.problems.garnet(20_000, 4, 5, rng=0)),
    "forest 1000": lambda: solving.arrays(fq.problems.forest(1000)),
    "queue 200 x 3": partial(solving.queue, 200),
    "queue 2000 x 3": partial(solving.queue, 2000),
}


def checker(model, query, precision: float):
    """Storm's default sound method, for the first state."""
    import stormpy

    settings = stormpy.environments.sound()
    settings.solver().min_max().precision = stormpy.Rational(precision)
    first = model.initial_states[0]
    return lambda: float(stormpy.model_checking(model, query, environment=settings)[first].value)


@lru_cache(1)
def protocol(name: str):
    """Storm's job, and the same model for fastql, its first state and the sign of its values."""
    import stormpy

    file, constants, aim, label = PROTOCOLS[name]
    path = Path(stormpy.__file__).parent / "examples/files/mdp" / f"{file}.nm"
    program, _ = stormpy.instantiate_constants(stormpy.parse_prism_program(str(path)), constants)
    rewards = '{"time"}' if aim[0] == "R" and file == "firewire" else ""
    query = stormpy.parse_property(f'{aim[0]}{rewards}{aim[1:]}=? [F "{label}"]', program)
    model = stormpy.build_model(program, [query])

    matrix, n = model.transition_matrix, model.nr_states
    first = np.array([matrix.get_row_group_start(state) for state in range(n)] + [matrix.nr_rows])
    entries = [(i, e.column, e.value) for i in range(matrix.nr_rows) for e in matrix.get_row(i)]
    row, following, p = (np.array(column) for column in zip(*entries, strict=True))
    state, goal = first.searchsorted(row, "right") - 1, np.zeros(n, bool)
    goal[list(model.labeling.get_states(label))] = True
    reward, sign = 1.0 * goal[following], -1 if aim.endswith("min") else 1
    if aim[0] == "R":
        (paid,) = model.reward_models.values()
        reward = np.array(paid.state_rewards)[state] if paid.has_state_rewards else 0 * p
        reward += np.array(paid.state_action_rewards)[row] if paid.has_state_action_rewards else 0
    columns = state, row - first[state], following, p, sign * reward * ~goal[state], goal[following]
    ours = fq.MDP.from_transitions(*columns, gamma=1)
    return checker(model, query, RELATIVE), ours, model.initial_states[0], sign


def unsolved(mdp: fq.MDP) -> fq.MDP:
    """The same arrays, without what an earlier solve has worked out."""
    fresh = copy.copy(mdp)
    fresh._outcomes = copy.copy(mdp.outcomes)
    return fresh


def our_total(name: str) -> Job:
    theirs, mdp, first, sign = protocol(name)
    value = sign * theirs()
    tolerance = RELATIVE * abs(value)
    assert abs(fq.solve(mdp, tolerance).v[first] - value) <= 3 * tolerance
    return lambda: fq.solve(unsolved(mdp), tolerance), 1


@lru_cache(1)
def continuing(name: str):
    """Storm takes no negative rewards, so all are raised. Returns P, r, the model and its gain."""
    P, r = CONTINUING[name]()
    mdp = fq.MDP(P, r - r.min(), average=True)
    return P, r - r.min(), mdp, fq.solve(mdp).gain[0]


def our_average(name: str) -> Job:
    _, _, mdp, gain = continuing(name)
    return lambda: fq.solve(unsolved(mdp), RELATIVE * gain), 1


def storm_average(name: str) -> Job:
    import stormpy
    from stormpy import datastructures, models

    P, r, _, gain = continuing(name)
    listed, (n, actions) = sparse.coo_array(P), r.shape
    builder = datastructures.SparseMatrixBuilder[float](r.size, n, P.nnz, True, True, n)
    columns = listed.row, listed.col, listed.data, np.arange(n) * actions
    builder.add_next_values(*(column.tolist() for column in columns))
    labels = models.StateLabeling(n)
    labels.add_label("init")
    labels.set_states("init", datastructures.BitVector(n, [0]))
    paid = models.SparseRewardModel[float](optional_state_action_reward_vector=r.ravel().tolist())
    parts = models.SparseModelComponents[float](builder.build(), labels, {"r": paid})
    run = checker(models.SparseMdp[float](parts), stormpy.parse_property("Rmax=? [LRA]"), RELATIVE)
    assert abs(run() - gain) <= 3 * RELATIVE * gain
    return run, 1


def mdpsolver_average(name: str) -> Job:
    """It gives no gain, so its policy is checked instead. It must be given its model anew."""
    import mdpsolver

    P, r, mdp, gain = continuing(name)
    lists = solving.nested_lists(P, r)

    def run():
        model = mdpsolver.model()
        model.mdp(**lists)
        model.solve(criterion="average", tolerance=RELATIVE * gain, makeFinalCheck=False)
        return model.getPolicy()

    assert fq.evaluate(mdp, run()).min() >= gain * (1 - 3 * RELATIVE)
    return run, 1


def against_the_best(times: dict[str, float]) -> float:
    return min(t for name, t in times.items() if name != "fastql") / times["fastql"]


TABLES = {
    "storm": Table(
        "Total reward to six digits, milliseconds",
        [
            Case(
                name,
                {
                    "fastql": partial(our_total, name),
                    "Storm": lambda name=name: (protocol(name)[0], 1),
                },
                1,
            )
            for name in PROTOCOLS
        ],
        "times Storm",
        against_the_best,
        scale=1e6,
    ),
    "average": Table(
        "Average reward to six digits, milliseconds",
        [
            Case(
                name,
                {
                    "fastql": partial(our_average, name),
                    "Storm": partial(storm_average, name),
                    "mdpsolver": partial(mdpsolver_average, name),
                },
                2,
                pause=0.15,
            )
            for name in CONTINUING
        ],
        "times the best rival",
        against_the_best,
        scale=1e6,
    ),
}
