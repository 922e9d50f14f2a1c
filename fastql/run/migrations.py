"""Reading files that were saved in older formats. tests/fixtures/README.md lists them."""

import warnings
from typing import Any

import numpy as np

from .._util import archives
from .._util.archives import Where
from ..algorithms.algorithm import Algorithm
from ..algorithms.descriptions import describe, rebuild
from ..algorithms.variance_reduced import VarianceReducedQ
from ..exact.errors import SolveError
from ..models.model import Model
from ..sampling.protocols import Probe
from .admission import admit


def _learner_from_1(header: dict[str, Any], arrays: dict[str, Any]) -> None:
    if "state.place" in arrays:
        node, age, finished = arrays.pop("state.place").T
        episode_return, total_return = arrays.pop("state.earned").T
        arrays["state.node"], arrays["state.age"], arrays["state.finished"] = node, age, finished
        arrays["state.episode_return"], arrays["state.total_return"] = episode_return, total_return
    if "state.keys" in arrays:
        # The rewards' variance was not kept. It starts from 0, and later samples correct that.
        earned, keys = arrays["state.earned"], arrays["state.keys"]
        mean = earned.mean(axis=1) / max(header["iterations"], 1)
        arrays["state.first_rewards"] = mean.ravel()[keys // (header["model"]["n_states"] + 1)]
        arrays["state.moments"] = np.zeros((len(keys), 2))
        arrays["state.units"] = np.zeros_like(mean)


def _trajectory_from_2(header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Up to format 2 only `AsyncQ` followed trajectories, with all replicates at the same step."""
    settings, age = header["algorithm"].get("settings", {}), arrays["state.age"]
    limit = settings.get("time_limit", "auto")
    limit = header["model"]["horizon"] or 1000 if limit == "auto" else limit or 0
    if header["algorithm"].get("type") == "AsyncQ":
        settings |= {"epsilon_by": "step", "double": False, "trace": 0.0, "planning": 0}
    steps = np.full_like(age, header["iterations"])
    arrays |= {"state.steps": steps, "state.finished_steps": steps - age}
    arrays |= {"state.choices": 0 * age, "state.time_limit": np.array([limit])}
    if "history.earned" in arrays:
        unknown = np.full_like(arrays["history.earned"], np.nan)
        arrays["history.steps"] = np.broadcast_to(arrays["history.iterations"], unknown.shape)
        names = ["rewards", "lengths"] + ["regret"] * ("history.exact" in arrays)
        arrays |= {f"history.{name}": unknown for name in names}


def _trajectory_from_3(arrays: dict[str, Any]) -> None:
    """Up to format 3 a time limit was fixed, and endings were not counted."""
    steps, zeros = arrays["state.steps"], np.zeros_like
    arrays["state.limit_grows"] = np.zeros(1, np.int64)
    arrays["state.deadline"] = np.full_like(steps, arrays["state.time_limit"][0])
    arrays["state.longest"], arrays["state.open_ended"] = zeros(steps), np.ones_like(steps)
    arrays["state.landmark"], arrays["state.endings"] = (
        zeros(arrays["state.age"]),
        zeros(arrays["state.visits"]),
    )


def read(path: Where) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """`archives.read`, with the header and the arrays converted to the current format."""
    holds, header, arrays = archives.read(path)
    with archives.blaming(path):
        if holds == "Learner":
            header = {"limit": None, "counts_episodes": False} | header
            if header["format"] == 1:
                _learner_from_1(header, arrays)
            if header["format"] <= 2 and "state.node" in arrays:
                _trajectory_from_2(header, arrays)
            if header["format"] <= 3 and "state.node" in arrays:
                _trajectory_from_3(arrays)
        elif holds == "QTable":
            header = {"algorithm": None, "default_lr": False, "root": 0} | header
        elif holds == "Result":
            header["fields"] = {"algorithm": None, "visits": None} | header["fields"]
    return holds, header, arrays


def completed(
    header: dict[str, Any], state: dict[str, Any], fresh: dict[str, Any]
) -> dict[str, Any]:
    """The saved `state`, with the arrays that its format lacks taken from the `fresh` run.

    Up to format 3 a `Rule` kept no arrays for terminal values.
    """
    if header.get("format", 4) >= 4:
        return state
    return {name: a for name, a in fresh.items() if name.startswith("payoff")} | state


def hashed_answers_match(header: dict[str, Any], probe: Probe, model: Any) -> bool:
    """Compares a simulator's probe with a file of format 1, which holds only a hash of it."""
    answers = (probe.answers.T if model.vectorized else probe.answers).astype(np.float32)
    return not probe.repeatable or archives.digest(answers) == header["model"]["simulated outcomes"]


def algorithm_of_format_1(saved: dict[str, Any], given: Algorithm) -> Algorithm | None:
    """The algorithm with which to resume a file of format 1, or None if no special case applies.

    The cases are those in which `given` is the saved algorithm, but is now described differently.
    """
    if "custom" in saved:  # format 1 stored only a custom algorithm's name
        return given if saved == {"custom": describe(given).get("custom")} else None
    # In format 1, `VarianceReducedQ()` meant Wainwright's epoch lengths, which are now `growth=2`.
    wainwrights = VarianceReducedQ(growth=2)
    return wainwrights if given == VarianceReducedQ() and rebuild(saved) == wainwrights else None


def warn_if_inadmissible(path: Where, model: Model, algorithm: Algorithm) -> None:
    """Warns if a run saved in format 1 is one that `admit` would refuse."""
    try:
        admit(model, algorithm, np.zeros(()))
    except (ValueError, SolveError) as error:
        warnings.warn(f"{path} holds a run that will not converge: {error}", stacklevel=4)
