"""`load`, which reads any saved object except a `Learner`."""

import json
from typing import Any

import numpy as np

from ._util import archives, checks
from ._util.archives import CheckpointError, Where
from .algorithms.descriptions import NotStored, describe, rebuild
from .algorithms.schedules import Rate
from .kernels.structs import TERMINAL
from .logs.fitting import Fit
from .logs.log import Log
from .logs.valuation import Value
from .models.criterion import Criterion
from .models.outcomes import Outcomes, rows_of
from .models.stored_labels import restore_names
from .models.table import MDP
from .models.unlisted import Unlisted
from .online.qtable import QTable
from .results import History, Result, Solution
from .run import migrations
from .sampling.tally import UNRECORDED, Tally

GENERATORS = "PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"


def _table(header: dict[str, Any], arrays: dict[str, Any]) -> MDP:
    """Rebuilds an `MDP`. Kernels index with its arrays, so they are validated like user input."""
    available, row = checks.flags("available", arrays["available"]), rows_of(arrays["first"])
    target = (
        checks.indices("next_state", arrays["next_state"] - TERMINAL, available.shape[1] + 1)
        + TERMINAL
    )
    p = checks.finite("probability", arrays["probability"])
    reward = checks.finite("reward", arrays["reward"])
    outcomes = Outcomes.from_list(
        row, target, p, reward if header["by_outcome"] else reward[row], available
    )
    criterion = Criterion.read(
        header["gamma"], header["horizon"], arrays.get("terminal"), header["average"]
    )
    if available.ndim != 3 or len(available) not in (1, criterion.stages):
        raise ValueError(f"available has shape {available.shape}")
    names = restore_names(header["names"], available.shape)
    return MDP.from_outcomes(outcomes, available, criterion, arrays.get("start"), names)


def _answer(holds: str, header: dict[str, Any], arrays: dict[str, Any]) -> Solution | Result:
    fields = header["fields"] | {name: array for name, array in arrays.items() if "." not in name}
    if is_model := holds == "Solution" and isinstance(fields["q"], dict):
        q: Any = _table(fields["q"], archives.under("q.", arrays))
    else:
        q = fields["q"] = checks.floats("q", fields["q"])
    fields["names"] = fields["names"] and restore_names(fields["names"], q.shape)
    if holds == "Solution":
        if is_model and not (q.horizon and q.shape[:-1] == fields["v"].shape):
            raise ValueError("the values do not fit the model")
        del fields["q"]
        return Solution(q, **fields)
    described = fields["algorithm"]
    try:
        fields["algorithm"] = rebuild(described, (fields["names"] or [()])[0])
    except NotStored:
        fields["algorithm"] = described.get("type") or described["custom"]
    fields["arrays"] = archives.under("arrays.", arrays)
    if fields["history"] is not None:
        fields["history"] = History(**fields["history"], **archives.under("history.", arrays))
    return Result(_policy=fields.pop("policy"), _visits=fields.pop("visits"), **fields)


def _fit(header: dict[str, Any], arrays: dict[str, Any]) -> Fit:
    """Rebuilds a `Fit`. As for an `MDP`, every array that is used as an index is validated."""
    n_rows, n_columns = arrays["q"].shape  # the last row stands for any unrecorded next state
    row, column, first, target = (arrays[k] for k in ("row", "column", "first", "next_state"))
    checks.indices("next_state", target - UNRECORDED, n_rows - 1 - UNRECORDED)
    checks.indices("policy", arrays["policy"], n_columns)
    sizes = row.max() + 2, column.max() + 1, len(first) - 1, len(rows_of(first)), first[0]
    if sizes != (n_rows, n_columns, (n_rows - 1) * n_columns, len(target), 0):
        raise ValueError("the counts do not fit the table")
    times, reward, deviation = (
        checks.finite(k, arrays[k]) for k in ("times", "reward", "deviation")
    )
    checks.indices("times", times - 1, checks.MAX_COUNT)
    limits = checks.interval("reward_range", header["reward_range"])
    tally = Tally(first, target, times, reward, deviation, limits)
    episodes = np.inf if header["episodes"] is None else header["episodes"]
    log = Log(
        tally, row, column, arrays["extremes"], header["range_is_given"], arrays.get("start"),
        episodes, restore_names(header["names"], (len(row), len(column))),
    )  # fmt: skip
    found = Solution(arrays["q"], arrays["v"], arrays["policy"], np.inf, 0)
    fit = Fit(log, Criterion.read(header["gamma"]), header["delta"], found)
    if log.start is not None:
        fit.value = Value(*arrays["value"].tolist())
    return fit


def _q_table(
    header: dict[str, Any], arrays: dict[str, Any], lr: Rate | None, algorithm: Any, path: Where
) -> QTable:
    def again(name: str, given: Any, saved: Any) -> Any:
        if given is None and '"custom"' in json.dumps(saved):
            raise CheckpointError(
                f"{path} was saved with a schedule of your own, and code is never stored; "
                f"pass it again, as load(path, {name}=...)"
            )
        if given is not None and describe(given, name) != saved:
            advice = "assign table.lr after loading" if name == "lr" else "pass the one it had"
            raise CheckpointError(f"{path} was saved with another {name}; {advice}")
        return rebuild(saved) if given is None else given

    algorithm = again("algorithm", algorithm, header["algorithm"])
    states, actions = restore_names(header["names"], arrays["q"].shape)
    kind = header["rng"]["bit_generator"]
    bits = getattr(np.random, GENERATORS[GENERATORS.index(kind)])()
    q0 = header["q0"] if isinstance(states, Unlisted) else arrays["q"]
    table = QTable(states, actions, header["gamma"], algorithm=algorithm, q0=q0, rng=bits)
    if isinstance(states, Unlisted) and len(states):
        table.q = arrays["q"]
    algorithms_own = getattr(algorithm, "lr", None) and describe(table.lr, "lr") == header["lr"]
    if lr is not None or not (algorithms_own or header["default_lr"]):
        table.lr = again("lr", lr, header["lr"])
    bits.state = header["rng"]
    visits = checks.indices("visits", arrays["visits"], checks.MAX_COUNT).reshape(1, -1)
    state = {name.removeprefix("state."): a for name, a in arrays.items() if "." in name}
    table.restore(header["root"], {"visits": visits, "steps": visits.sum()} | state)
    return table


def load(path: Where, *, lr: Rate | None = None, algorithm: Any = None) -> Any:
    """The `MDP`, `Solution`, `Result`, `Fit` or `QTable` saved at this path. No code is run.

    Args:
        lr, algorithm: Code is never stored, so if a `QTable` was saved with a function or a
            schedule of your own in either of these, pass the same one again.

    Raises:
        CheckpointError: The file is damaged, or is from a later release.
    """
    holds, header, arrays = migrations.read(path)
    if holds == "Learner":
        raise CheckpointError(
            f"{path} holds a run, which needs its model; use Learner.load(path, model)"
        )
    if holds == "Shard":
        raise CheckpointError(f"{path} holds a part of a sweep; pass its folder as sweep's store=")
    if holds != "QTable" and (lr, algorithm) != (None, None):
        raise ValueError(
            f"{path} holds a saved {holds}, which has no lr or algorithm; leave it out"
        )
    with archives.blaming(path):
        if holds == "QTable":
            return _q_table(header, arrays, lr, algorithm, path)
        if holds == "Fit":
            return _fit(header, arrays)
        return _table(header, arrays) if holds == "MDP" else _answer(holds, header, arrays)
