"""The claims of Li et al. (2021), measured on their hard instance."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import fastql as fq

from .._util.interactive import Progress
from .fits import bootstrap_means, fit_exponent, last_records, slope
from .plots import plot_errors, plot_scaling
from .sweeps import sweep

SLACK = 0.2  # the paper's orders omit logarithms, so a slope this near the prediction agrees
# Q-learning along one trajectory of uniformly random actions, which is never reset.
UNBROKEN = fq.AsyncQ(epsilon=1, time_limit=None)


class Claim(NamedTuple):
    claim: str
    predicted: str
    measured: float
    low: float
    high: float
    verdict: str


def judge(text: str, fit: Any, predicted: float | None = None, relation: str = "=") -> Claim:
    measured, low, high = fit
    if predicted is None:
        return Claim(text, "none", measured, low, high, "as measured")
    too_low, too_high = measured < predicted - SLACK, measured > predicted + SLACK
    wrong = {"=": too_low or too_high, ">=": too_low, "<=": too_high}[relation]
    shown = f"{predicted:g}" if relation == "=" else f"{relation} {predicted:g}"
    return Claim(text, shown, measured, low, high, "DISAGREES" if wrong else "agrees")


def _signed_error(state: int, result: fq.Result, exact: fq.Solution) -> Any:
    return (result.v - exact.v).reshape(len(result.v), -1)[:, state]  # the first stage, if several


STATES = {f"state {state}": partial(_signed_error, state) for state in (1, 2, 3)}


def constant(c: float, iterations: int) -> Any:
    """Q-learning at the constant rate c H / T, so that exp(-c) of the initial error remains."""
    return lambda model: fq.QLearning(min(1.0, c * model.effective_horizon / iterations))


def finite_hard(horizon: int) -> fq.MDP:
    """The hard instance's transitions, for `horizon` undiscounted stages."""
    return fq.MDP.from_stages([fq.problems.hard(1 - 1 / horizon)] * horizon, gamma=1)


@dataclass
class Study:
    iterations: int
    replicates: int
    horizons: tuple[int, ...]
    seed: int
    frames: dict[str, pd.DataFrame] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def run(self, name: str, algorithms: Any, share: int = 1, **options: Any) -> pd.DataFrame:
        defaults: dict[str, Any] = {
            "models": {f"H = {h}": fq.problems.hard(1 - 1 / h) for h in self.horizons},
            "iterations": self.iterations,
            "replicates": self.replicates // share,
            "record": None,
        }
        frame = sweep(
            algorithms=algorithms,
            rng=self.seed,
            metrics=STATES,
            progress=False,
            **defaults | options,
        )
        self.frames[name] = pd.concat([self.frames.get(name), frame], ignore_index=True)
        return frame

    def axes(self, name: str, *titles: str) -> list[Any]:
        figure = self.figures[name] = Figure((6.4 * len(titles), 4.6), layout="constrained")
        return [
            figure.add_subplot(1, len(titles), i, title=title) for i, title in enumerate(titles, 1)
        ]

    def theorem_2(self) -> Iterator[Claim]:
        total = self.iterations
        lengths = [total // 16, total // 8, total // 4, total // 2, total]
        both = {"rescaled rate": fq.QLearning(), "constant rate": constant(8, total)}
        frame = self.run("theorem 2", both)
        for name, fit in fit_exponent(frame, y="state 1").iterrows():
            yield judge(f"1. Q-learning, {name}: power of H", fit, 4)
        short = {"models": {"H = 10": fq.problems.hard(0.9)}}
        for length in lengths:
            self.run(
                "lengths",
                both | {"constant rate": constant(8, length)},
                2,
                iterations=length,
                **short,
            )
        for (_, name), fit in fit_exponent(
            self.frames["lengths"], "iterations", "state 1"
        ).iterrows():
            yield judge(f"1. Q-learning, {name}: power of T", fit, -1)

    def every_constant(self) -> Iterator[Claim]:
        families: dict[str, dict[float, Any]] = {
            "rescaled": {c: fq.QLearning(fq.RescaledLinear(c)) for c in (0.25, 0.5, 1, 1.5, 2, 4)},
            "constant": {c: constant(c, self.iterations) for c in (2, 3, 4.5, 7, 10, 16)},
        }
        panels = self.axes("constants", "rate 1 / (1 + c t / H)", "rate c H / T")
        for (family, choices), ax in zip(families.items(), panels, strict=True):
            named = {f"{family}, c = {c}": choice for c, choice in choices.items()}
            frame = self.run("constants", named, 8)
            # Axes: horizon, constant, replicate, state. The theorem is about the worst state.
            squares = (
                frame[list(STATES)].to_numpy().reshape(len(self.horizons), len(named), -1, 3) ** 2
            )
            worst = squares.mean(axis=2).max(axis=2)
            resampled = bootstrap_means(squares)
            slopes = slope(self.horizons, resampled.max(axis=3).min(axis=1).T)
            fit = slope(self.horizons, worst.min(axis=1)), *np.quantile(slopes, [0.025, 0.975])
            yield judge(f"1. best {family} rate for each H: power of H", fit, 4)
            best = [list(choices)[i] for i in worst.argmin(axis=1)]
            scaled = worst.min(axis=1) * self.iterations / np.array(self.horizons) ** 4
            self.notes.append(
                f"Best {family} rate, by H: c = {best}, and the error is still "
                f"{scaled.min():.3f} to {scaled.max():.3f} times H^4 / T."
            )
            if family == "constant":
                self.notes.append(
                    "  That c must grow like log(T / H^2) to forget the start. At a fixed T this "
                    "lowers the fitted\n  power, by a logarithm that the theorem's bound allows."
                )
            for h, errors in zip(self.horizons, worst, strict=True):
                ax.loglog(
                    list(choices), errors * self.iterations / h**4, marker="o", label=f"H = {h}"
                )
            ax.set(xlabel="c", ylabel="worst state's mean squared error, times $T / H^4$")
            ax.set_xticks(list(choices), list(map(str, choices)), minor=False)
            ax.set_xticks([], minor=True)
            ax.legend(fontsize="small")

    def cause(self) -> Iterator[Claim]:
        plain = self.frames["theorem 2"].query("algorithm == 'rescaled rate'")
        double = self.run("cause", {"double": fq.DoubleQ()})
        yield judge(
            "2. state 2, one action (TD): power of H", fit_exponent(plain, y="state 2").iloc[0], 3
        )
        yield judge("2. double Q-learning: power of H", fit_exponent(double, y="state 1").iloc[0])
        (ax,) = self.axes("bias", "Two copies of one action are over-estimated")
        for label, frame, column in [
            ("Q-learning, state 1 (two actions)", plain, "state 1"),
            ("Q-learning, state 2 (one action)", plain, "state 2"),
            ("double Q-learning, state 1", double, "state 1"),
        ]:
            bias = frame.groupby("horizon")[column].agg(["mean", "sem"])
            ax.errorbar(
                bias.index, bias["mean"], 2 * bias["sem"], marker="o", capsize=3, label=label
            )
            mean, sem = bias.iloc[-1]
            share = mean**2 / (frame[column][frame["horizon"] == bias.index[-1]] ** 2).mean()
            self.notes.append(
                f"Bias at H = {self.horizons[-1]}, {label}: {mean:+.3f} +- {2 * sem:.3f}, "
                f"{share:.0%} of the mean squared error."
            )
        ax.set(xlabel="effective horizon H", ylabel="mean of V - V*")
        ax.legend()

    def remedies(self) -> Iterator[Claim]:
        predicted = {"model-based": 3, "variance-reduced": 3, "speedy": None, "averaged": None}
        algorithms = (
            fq.ModelBased(),
            fq.VarianceReducedQ(),
            fq.SpeedyQ(),
            fq.QLearning(average=True),
        )
        frame = self.run("remedies", dict(zip(predicted, algorithms, strict=True)), 2)
        for name, fit in fit_exponent(frame, y="state 1").iterrows():
            yield judge(f"3. {name}: power of H", fit, predicted[name])
        plain = self.frames["theorem 2"].query("algorithm == 'rescaled rate'")
        shown = pd.concat(
            [plain.assign(algorithm="Q-learning"), frame, self.frames["cause"]], ignore_index=True
        )
        (ax,) = self.axes(
            "scaling", f"The hard instance, state 1, after {self.iterations:,} iterations"
        )
        plot_scaling(shown, "state 1", ax=ax).set(ylabel="mean squared error")

    def schedules(self) -> Iterator[Claim]:
        h, total = self.horizons[1], self.iterations
        rates = {
            "linear": fq.Linear(),
            "polynomial, 0.8": fq.Polynomial(0.8),
            "rescaled linear": fq.RescaledLinear(),
            "Chen et al.": fq.ShiftedLinear(),
            "constant, 8 H / T": fq.Constant(8 * h / total),
            "Theorem 1 rescaled, c = 1": fq.Theorem1Rescaled(total),
            "Theorem 1 constant, c = 1": fq.Theorem1Constant(total),
        }
        algorithms = {name: fq.QLearning(rate) for name, rate in rates.items()}
        model = {f"H = {h}": fq.problems.hard(1 - 1 / h)}
        frame = self.run("schedules", algorithms, 4, models=model, record="log")
        (ax,) = self.axes("schedules", f"Step sizes on the hard instance, H = {h}")
        plot_errors(frame, ax=ax)
        errors = last_records(frame).groupby("algorithm")["error"].median().sort_values()
        self.notes.append(f"Median error by schedule, at H = {h} and {5 * total:,} samples:")
        self.notes += [f"  {name:28}{error:.3g}" for name, error in errors.items()]

        models = {f"horizon {h // 2}": finite_hard(h // 2) for h in self.horizons}
        frame = self.run(
            "finite horizon",
            {"Q-learning": fq.QLearning()},
            8,
            models=models,
            iterations=total // 8,
        )
        yield judge(
            "4. finite horizon: power of H", fit_exponent(frame, y="state 1").iloc[0], 4, "<="
        )
        (ax,) = self.axes(
            "finite-horizon", f"Finite horizon, state 1, after {total // 8:,} iterations"
        )
        plot_scaling(frame, "state 1", ax=ax).set(xlabel="horizon H")

    def one_trajectory(self) -> Iterator[Claim]:
        name, algorithms, steps = "one trajectory", {"Q-learning": UNBROKEN}, 4 * self.iterations
        models = {f"H = {h // 2}": recurrent_hard(h // 2) for h in self.horizons}
        frame = self.run(name, algorithms, 8, models=models, iterations=steps)
        yield judge("5. one trajectory: power of H", fit_exponent(frame, y="state 1").iloc[0], 4)
        by_horizon, by_share = self.axes(
            "one-trajectory", f"One trajectory of {steps:,} steps, state 1", "The same, at H = 5"
        )
        plot_scaling(frame, "state 1", ax=by_horizon)

        models = {f"weight 1/{k}": recurrent_hard(5, 1 / k) for k in (2, 4, 8, 16)}
        frame = self.run(name, algorithms, 8, models=models, iterations=steps)
        frame = frame.assign(
            share=frame["model"].map({k: least_share(m) for k, m in models.items()})
        )
        fit = fit_exponent(frame, "share", "state 1").iloc[0]
        yield judge("5. one trajectory: power of mu_min", fit, -1)
        squares = (frame["state 1"] ** 2).groupby(frame["share"]).mean()
        by_share.loglog(squares.index, squares, marker="o")
        by_share.set(xlabel="the least-visited pair's share, mu_min", ylabel="mean squared error")


def reproduce(out: Path, quick: bool = False, seed: int = 0) -> None:
    """Prints predicted against measured exponents, and writes the figures and the data to `out`."""
    out.mkdir(parents=True, exist_ok=True)
    study = (
        Study(200_000, 512, (10, 20, 40, 80), seed)
        if quick
        else Study(10**6, 384, (10, 20, 40, 80, 160), seed)
    )
    parts = (
        study.theorem_2,
        study.every_constant,
        study.cause,
        study.remedies,
        study.schedules,
        study.one_trajectory,
    )
    claims: list[Claim] = []
    with Progress(None, len(parts), "part") as bar:
        for done, part in enumerate(parts, 1):
            claims += part()
            bar.reach(done)

    print(
        f"Mean squared error on the hard instance: T = {study.iterations:,}, H = {study.horizons}\n"
    )
    print(f"{'':46}{'predicted':>9}  {'measured':>8}  {'95% interval':^14}")
    for c in claims:
        interval = f"{c.low:5.2f} to {c.high:5.2f}"
        print(f"{c.claim:46}{c.predicted:>9}  {c.measured:8.2f}  {interval}  {c.verdict}")
    print(f"\nA power agrees if it is within {SLACK} of the prediction.", *study.notes, sep="\n")

    pd.DataFrame(claims).to_csv(out / "exponents.csv", index=False)
    errors = pd.concat(study.frames, names=["experiment", None]).reset_index(level=0)
    errors.to_csv(out / "errors.csv", index=False)
    for name, figure in study.figures.items():
        figure.savefig(out / f"{name}.png", dpi=110)
    print(f"\nWrote exponents.csv, errors.csv and {len(study.figures)} figures to {out}")


def recurrent_hard(horizon: int, weight: float = 1.0) -> fq.MDP:
    """The hard instance, in which a step jumps to a random state with probability 1 / (3 H).

    One trajectory then keeps coming back to every pair, and their shares of its steps do not depend
    on H. A jump picks state 1 `weight` times as often as each other state.
    """
    hard, jump = fq.problems.hard(1 - 1 / horizon), 1 / (3 * horizon)
    landing = np.array([1, weight, 1, 1]) / (3 + weight)
    moves = (1 - jump) * hard.P.toarray().reshape(4, 2, 4) + jump * landing
    return fq.MDP(moves * hard.available[..., None], hard.r, hard.gamma, available=hard.available)


def least_share(model: fq.MDP) -> float:
    """mu_min: the least stationary probability of a pair, under uniformly random actions."""
    policy = model.available / model.available.sum(axis=1, keepdims=True)
    return float((fq.stationary(model, policy)[:, None] * policy)[model.available].min())
