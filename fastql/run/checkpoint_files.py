"""Reading a checkpoint of any format as one of today's."""

from typing import Any

import numpy as np

from .._util import archives
from .._util.archives import CheckpointError, Where


def _migrate(header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Turns the arrays of format 1 into those of today."""
    if "state.place" in arrays:
        node, age, finished = arrays.pop("state.place").T
        episode_return, total_return = arrays.pop("state.earned").T
        arrays["state.node"], arrays["state.age"], arrays["state.finished"] = node, age, finished
        arrays["state.episode_return"], arrays["state.total_return"] = episode_return, total_return
    if "state.keys" in arrays:
        # The rewards so far count as if they had not varied, which later samples outweigh.
        earned, keys = arrays["state.earned"], arrays["state.keys"]
        mean = earned.mean(axis=1) / max(header["iterations"], 1)
        arrays["state.first_rewards"] = mean.ravel()[keys // (header["model"]["n_states"] + 1)]
        arrays["state.moments"] = np.zeros((len(keys), 2))
        arrays["state.units"] = np.zeros_like(mean)


def _migrate_trajectory(header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Up to format 2 the only such run was `AsyncQ`'s, with every replicate at the same step."""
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


def _migrate_limit(arrays: dict[str, Any]) -> None:
    """Up to format 3 a time limit was fixed, and endings were not counted."""
    steps, zeros = arrays["state.steps"], np.zeros_like
    arrays["state.limit_grows"] = np.zeros(1, np.int64)
    arrays["state.deadline"] = np.full_like(steps, arrays["state.time_limit"][0])
    arrays["state.longest"], arrays["state.open_ended"] = zeros(steps), np.ones_like(steps)
    arrays["state.landmark"], arrays["state.endings"] = (
        zeros(arrays["state.age"]),
        zeros(arrays["state.visits"]),
    )


def read(path: Where) -> tuple[dict[str, Any], dict[str, Any]]:
    holds, header, arrays = archives.read(path)
    if holds != "Learner":
        raise CheckpointError(f"{path} holds a saved {holds}, not a run; open it with fastql.load")
    with archives.blaming(path):
        if header["format"] == 1:
            _migrate(header, arrays)
        if header["format"] <= 2 and "state.node" in arrays:
            _migrate_trajectory(header, arrays)
        if header["format"] <= 3 and "state.node" in arrays:
            _migrate_limit(arrays)
    return header, arrays


def completed(
    header: dict[str, Any], state: dict[str, Any], fresh: dict[str, Any]
) -> dict[str, Any]:
    """Up to format 3 a `Rule` kept no arrays for terminal values, so those start afresh."""
    if header.get("format", 4) >= 4:
        return state
    return {name: a for name, a in fresh.items() if name.startswith("payoff")} | state
