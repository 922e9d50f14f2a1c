"""Each algorithm as its paper writes it, in plain NumPy, on the draws that fastql documents."""

import numpy as np

GOLDEN = 0x9E3779B97F4A7C15
MASK = 2**64 - 1


def mix(z):
    z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & MASK
    z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & MASK
    return z ^ (z >> 31)


def split(root, replicate):
    seed = mix((root + (2 * replicate + 1) * GOLDEN) & MASK)
    z = (root + (2 * replicate + 2) * GOLDEN) & MASK
    z = ((z ^ (z >> 33)) * 0xFF51AFD7ED558CCD) & MASK
    z = ((z ^ (z >> 33)) * 0xC4CEB9FE1A85EC53) & MASK
    z = (z ^ (z >> 33)) | 1
    return seed, z ^ 0xAAAAAAAAAAAAAAAA if (z ^ (z >> 1)).bit_count() < 24 else z


class Stream:
    def __init__(self, rng, replicate=0):
        root = int(np.random.default_rng(rng).integers(-(2**63), 2**63))
        self.seed, self.step = split(root, replicate)

    def word(self, n):
        return mix((self.seed + (n + 1) * self.step) & MASK)

    def draw(self, t, stride, pair):
        """A word whose high half is a pair's draw in iteration t of a synchronous run."""
        return self.word(2**62 + t // 2 * stride + pair) << (0 if t % 2 else 32) & MASK


def shares(p):
    """How many of the 2^32 values each outcome gets."""
    ends = np.minimum(np.floor(np.cumsum(p)[:-1] * 2**32 + 0.5), 2**32).astype(int)
    return np.diff([0, *ends, 2**32]).tolist()


def alias_table(p):
    """Vose's method: by column, where its own outcome's values end, and who takes the rest."""
    edges = [-(-k * 2**32 // len(p)) for k in range(len(p) + 1)]
    mass, room = shares(p), np.diff(edges).tolist()
    light = [k for k in range(len(p)) if mass[k] < room[k]]
    heavy = [k for k in range(len(p)) if mass[k] >= room[k]]
    columns = [(0, k) for k in range(len(p))]
    while light:
        small, large = light.pop(), heavy[-1]
        columns[small] = edges[small] + mass[small], large
        mass[large] -= room[small] - mass[small]
        if mass[large] < room[large]:
            light.append(heavy.pop())
    return columns


def pick(p, word, widths=()):
    """The outcome for a word's high half, in a table whose rows have these widths."""
    u, widths = (word >> 32) ^ 2**31, np.array(widths if len(widths) else [len(p)])
    if len(p) <= 16 and not (widths.max() > 16 and (widths > 8).mean() >= 0.5):
        return int((np.minimum(np.cumsum(shares(p))[:-1], 2**32 - 1) <= u).sum())
    column = u * len(p) >> 32
    end, alias = alias_table(p)[column]
    return column if u < end else alias


def sample(mdp, row, word):
    table = mdp.outcomes
    lo, hi = table.start[row : row + 2]
    j = lo + pick(table.p[lo:hi], word, np.diff(np.unique(table.start)))
    return table.target[j], table.reward[j] if len(table.reward) else table.mean_reward[row]


def mask_of(model):
    return np.broadcast_to(model.available, (model.horizon or 1, *model.shape[-2:]))


def draws(mdp, iterations, rng, replicate=0):
    """By iteration: next states (-1 ends the episode) and rewards as (H, S, A), and a coin."""
    stream, mask = Stream(rng, replicate), mask_of(mdp)
    stride = (mdp.n_pairs + 1) | 1
    for t in range(iterations):
        following, reward = np.zeros(mask.shape, int), np.zeros(mask.shape)
        for number, flat in enumerate(np.flatnonzero(mask)):
            word = stream.draw(t, stride, number)
            following.flat[flat], reward.flat[flat] = sample(mdp, flat % mdp.available.size, word)
        yield following, reward, stream.word((t + 1) * stride - 1) >> 63


class Run:
    """Tables are (H, S, A), with 0 at unavailable pairs."""

    def __init__(self, model, samples, q0=0.0):
        self.model, self.samples, self.mask = model, list(samples), mask_of(model)
        self.q = np.where(self.mask, q0, 0.0)
        self.stages = range(len(self.q))[::-1]

    def masked(self, q):
        return np.where(self.mask, q, -np.inf)

    def future(self, values, h, following):
        """gamma * values[s'], from the next stage if there are stages."""
        if self.model.horizon:
            values = values[h + 1] if h + 1 < len(values) else np.zeros(values.shape[1])
        return self.model.gamma * np.append(values, 0.0)[following[h]]

    def backup(self, q, h, following, reward):
        return reward[h] + self.future(self.masked(q).max(axis=2), h, following)

    def out(self, q):
        return self.masked(q).reshape(self.model.shape)

    def q_learning(self, rate, average=False):
        q, total = self.q, 0.0
        for t, (following, reward, _) in enumerate(self.samples, 1):
            for h in self.stages:
                q[h] += rate(t) * (self.backup(q, h, following, reward) - q[h])
            total = total + q
        return self.out(total / len(self.samples) if average else q)

    def speedy(self):
        q, before = self.q, self.q.copy()
        for k, (following, reward, _) in enumerate(self.samples):
            old, alpha = q.copy(), 1 / (k + 1)
            for h in self.stages:
                previous = self.backup(old if self.model.horizon else before, h, following, reward)
                current = self.backup(q, h, following, reward)
                if self.model.horizon:
                    q[h] += alpha * (previous - q[h]) + (current - previous)
                else:
                    q[h] += alpha * (previous - q[h]) + (1 - alpha) * (current - previous)
            before = old
        return self.out(q)

    def double(self, rate):
        tables = [self.q, self.q.copy()]
        for t, (following, reward, coin) in enumerate(self.samples, 1):
            x, y = tables[coin], tables[1 - coin]
            for h in self.stages:
                w = np.take_along_axis(y, self.masked(x).argmax(axis=2)[..., None], 2)[..., 0]
                x[h] += rate(t) * ((reward[h] + self.future(w, h, following)) - x[h])
        return self.out((tables[0] + tables[1]) / 2)

    def variance_reduced(self, epochs):
        q, samples = self.q, iter(self.samples)
        for n, k in epochs:
            centre, mean = q.copy(), np.zeros_like(q)
            for _, (following, reward, _) in zip(range(n), samples, strict=False):
                for h in self.stages:
                    mean[h] += self.backup(centre, h, following, reward) / n
            for step, (following, reward, _) in zip(range(1, k + 1), samples, strict=False):
                rate = 1 / (1 + step / self.model.effective_horizon)
                for h in self.stages:
                    noisy = self.backup(q, h, following, reward)
                    target = noisy - self.backup(centre, h, following, reward) + mean[h]
                    q[h] = (1 - rate) * q[h] + rate * target
        return self.out(q)

    def model_based(self):
        following, reward = (np.array([s[i] for s in self.samples]) for i in (0, 1))
        n_states = self.model.n_states
        P = (following[..., None] == np.arange(n_states)).mean(axis=0)
        r = reward.mean(axis=0)
        if self.model.available.ndim == 2:
            P[:], r[:] = P.mean(axis=0), r.mean(axis=0)
        q = np.zeros(self.mask.shape)
        for _ in range(1 if self.model.horizon else 600):
            for h in self.stages:
                v = self.masked(q).max(axis=2)
                v = np.vstack([v[1:], np.zeros(n_states)])[h] if self.model.horizon else v[0]
                q[h] = r[h] + self.model.gamma * P[h] @ v
        return self.out(q)


def is_a_goal(mdp, state):
    """Whether every action stays there and pays nothing."""
    has = mdp.available[state] if not mdp.horizon else None
    if has is None or mdp.r[state, has].any():
        return False
    return bool((mdp.P[state * mdp.n_actions + np.flatnonzero(has), [state]] == 1).all())


def trajectory(mdp, steps, rng, rate, epsilon, start, limit, by_visit=True, behavior=None):
    """Watkins' Q-learning. Returns the table and each finished episode's return."""
    stream, mask = Stream(rng), mask_of(mdp)
    q, visits = np.where(mask, 0.0, -np.inf), np.zeros(mask.shape, int)
    state, returns = None, []
    for t in range(steps):
        if state is None:
            states = np.flatnonzero(start)
            state, age, earned = states[pick(start[states], stream.word(3 * t + 2))], 0, 0.0
        h, word = age if mdp.horizon else 0, stream.word(3 * t)
        if behavior is not None:
            options = np.flatnonzero(behavior[state])
            action = options[pick(behavior[state, options], word)]
        else:
            explores = word >> 32 < epsilon(t + 1) * 2**32
            options = np.flatnonzero(
                mask[h, state] if explores else q[h, state] == q[h, state].max()
            )
            action = options[(word % 2**32) * len(options) >> 32]
        at = h, state, action
        row = np.ravel_multi_index(at, mask.shape) % mdp.available.size
        state, reward = sample(mdp, row, stream.word(3 * t + 1))
        age, earned = age + 1, earned + reward
        visits[at] += 1
        over = state < 0 or age == mdp.horizon or is_a_goal(mdp, state)
        future = 0.0 if over else mdp.gamma * q[age if mdp.horizon else 0, state].max()
        q[at] += rate(visits[at] if by_visit else t + 1) * ((future + reward) - q[at])
        if over or age == limit:
            state = None
            returns.append(earned)
    return q.reshape(mdp.shape), returns


def optimal(mdp):
    """Q* by Howard's policy iteration, or backward induction, on dense arrays."""
    n_states, n_actions = mdp.shape[-2:]
    P = mdp.P.toarray().reshape(-1, n_states, n_actions, n_states)
    r = mdp.r.reshape(-1, n_states, n_actions)
    if mdp.horizon:
        q, v = np.zeros(mdp.shape), np.zeros(n_states) if mdp.terminal is None else mdp.terminal
        for h in range(mdp.horizon)[::-1]:
            q[h] = r[h % len(r)] + mdp.gamma * P[h % len(P)] @ v
            v = q[h].max(axis=1)
        return q
    q, states = r[0], np.arange(n_states)
    for _ in range(50):
        chosen = states, q.argmax(axis=1)
        v = np.linalg.solve(np.eye(n_states) - mdp.gamma * P[0][chosen], r[0][chosen])
        q = r[0] + mdp.gamma * P[0] @ v
    return q


def optimal_gain(mdp):
    """By the linear programme for multichain models (Puterman 1994, section 9.3)."""
    from scipy.optimize import linprog

    n, has = mdp.n_states, mdp.available.ravel()
    own = np.repeat(np.eye(n), mdp.n_actions, axis=0)[has]
    step = mdp.P.toarray()[has] - own
    rows = np.block([[step, 0 * own], [-own, step]])
    limits = np.append(np.zeros(len(own)), -mdp.r.ravel()[has])
    return linprog(np.repeat([1, 0], n), rows, limits, bounds=(None, None)).x[:n]


def gain_and_bias(mdp, policy):
    """From the limit of the lazy chain's powers, which is the chain's own Cesaro limit."""
    n, chosen = mdp.n_states, (np.arange(mdp.n_states), policy)
    P = np.eye(n + 1)
    P[:n, :n] = mdp.P.toarray().reshape(n, -1, n)[chosen]
    P[:n, n] = np.round(1 - P[:n, :n].sum(axis=1), 12)
    limit, r = (P + np.eye(n + 1)) / 2, np.append(mdp.r[chosen], 0)
    for _ in range(60):
        limit = limit @ limit
        limit /= limit.sum(axis=1, keepdims=True)
    return (limit @ r)[:n], np.linalg.solve(np.eye(n + 1) - P + limit, r - limit @ r)[:n]
