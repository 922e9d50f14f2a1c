"""Learning from a log: when to service a machine that wears out, and what that policy is worth."""

import numpy as np
import pandas as pd

import fastql as fq


def month(wear, service, rng):
    """The truth, which a real log would not come with."""
    broke = ~service & (rng.random(len(wear)) < 0.002 * wear**2)
    next_wear = np.where(service, 0, np.minimum(wear + (rng.random(len(wear)) < 0.3), 9))
    return np.where(service, -2.0, 1 - 0.05 * wear), next_wear, broke


def operate(choose, machines, rng):
    """Each machine is followed until it breaks, or for ten years."""
    machine, wear, months = np.arange(machines), np.zeros(machines, int), []
    for age in range(120):
        service = choose(wear)
        profit, next_wear, broke = month(wear, service, rng)
        columns = {
            "machine": machine,
            "age": age,
            "wear": wear,
            "service": service,
            "profit": profit,
        }
        months.append(pd.DataFrame(columns | {"next_wear": next_wear, "broke": broke}))
        machine, wear = machine[~broke], next_wear[~broke]
    return pd.concat(months)


# The operators service at random, and record no next state for a broken machine.
rng = np.random.default_rng(0)
log = operate(lambda wear: rng.random(len(wear)) < 0.1, 500, rng)
log["next_wear"] = log.next_wear.mask(log.broke)

fit = fq.fit(log.wear, log.service, log.profit, log.next_wear, log.broke, 0.95, log.machine)
estimate, low, high = fit.value
print(f"Service from wear {fit.policy.argmax()}.")
print(f"That should earn {estimate:.1f} ({low:.1f} to {high:.1f}) a machine,")
print(f"against the operators' {fit.evaluate(np.tile([0.9, 0.1], (len(fit.v), 1))).estimate:.1f}.")

trial = operate(lambda wear: fit.policy[wear] == 1, 20_000, rng)
earned = (trial.profit * 0.95**trial.age).sum() / 20_000
side = "inside" if low <= earned <= high else "outside"
print(f"Tried on new machines it earns {earned:.1f}, {side} that range.")
