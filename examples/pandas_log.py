"""Learning from a log of transitions: when to service a machine that wears out."""

import numpy as np
import pandas as pd

import fastql as fq

# The log, from an operator who services at random.
rng, n = np.random.default_rng(0), 1_000_000
wear, service = rng.integers(10, size=n), rng.random(n) < 0.3
log = pd.DataFrame({"wear": wear, "service": service})
log["broke"] = ~service & (rng.random(n) < 0.002 * wear**2)
log["profit"] = np.where(service, -4.0, 1 - 0.05 * wear)
log["next_wear"] = np.where(service, 0, np.minimum(wear + (rng.random(n) < 0.3), 9))

# Replay it.
table = fq.QTable(10, 2, gamma=0.95, lr=fq.RescaledLinear())
table.update(log.wear, log.service, log.profit, log.next_wear, log.broke)

# Or count it into a model, and solve that.
share = 1 / log.groupby(["wear", "service"]).wear.transform("size")
model = fq.MDP.from_transitions(
    log.wear, log.service, log.next_wear, share, log.profit, log.broke, gamma=0.95
)

print(f"Replaying the log: service from wear {table.policy.argmax()}.")
print(f"Solving its model: service from wear {fq.solve(model).policy.argmax()}.")
