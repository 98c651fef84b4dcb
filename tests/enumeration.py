"""The oracles: a distribution by listing every output, in float64 NumPy."""

import itertools

import numpy as np

ABSENT = -2
logsumexp = np.logaddexp.reduce


class Listed:
    """One example, given each variable's number of labels and `(variables, table)` parts."""

    def __init__(self, sizes, labels, parts):
        self.sizes, self.labels, self.length = np.asarray(sizes), labels, len(sizes)
        self.parts = [(list(scope), np.asarray(table, np.float64)) for scope, table in parts]
        choices = [range(size) if size else [ABSENT] for size in self.sizes]
        self.outputs = np.array(list(itertools.product(*choices)), int)
        self.scores = self.score(self.outputs)
        self.log_z = logsumexp(self.scores)
        self.possible = self.log_z > -np.inf
        self.log_probs = self.scores - (self.log_z if self.possible else 0)
        self.probs = np.exp(self.log_probs)

    def score(self, y):
        terms = (table[*np.moveaxis(y[..., scope], -1, 0)] for scope, table in self.parts)
        return sum(terms, np.zeros(y.shape[:-1]))

    def agreeing(self, y):
        """Which outputs match the entries of y that are not negative."""
        return ((self.outputs == y) | (y < 0) | (self.outputs == ABSENT)).all(-1)

    def counts(self, samples):
        """How often each output occurs among [n, V] samples."""
        assert ((samples == ABSENT) == (self.sizes == 0)).all()
        numbers = np.ravel_multi_index(samples.clip(0).T, self.sizes.clip(1))
        return np.bincount(numbers, minlength=len(self.outputs))

    def marginals(self):
        return np.einsum("n,ntl->tl", self.probs, self.outputs[..., None] == np.arange(self.labels))

    def joint(self, scope, shape):
        result = np.zeros(shape)
        np.add.at(result, tuple(self.outputs[:, scope].T), self.probs)
        return result

    def entropy(self):
        allowed = self.scores > -np.inf
        return -(self.probs[allowed] * self.log_probs[allowed]).sum()

    def kl(self, other):
        allowed = self.scores > -np.inf
        if (other.scores[allowed] == -np.inf).any():
            return np.inf
        return (self.probs[allowed] * (self.log_probs[allowed] - other.log_probs[allowed])).sum()

    def with_hamming_cost(self, y):
        costs = [([v], np.arange(self.labels) != y[v]) for v in np.flatnonzero(self.sizes)]
        return Listed(self.sizes, self.labels, self.parts + costs)

    def block_loss(self, y, blocks):
        if self.score(y) == -np.inf:
            return np.inf
        freed = [np.where(np.isin(np.arange(self.length), block), -1, y) for block in blocks]
        return sum(logsumexp(self.scores[self.agreeing(free)]) - self.score(y) for free in freed)

    def piecewise_loss(self, y):
        if self.score(y) == -np.inf:
            return np.inf
        pieces = (table[*map(slice, self.sizes[scope])].ravel() for scope, table in self.parts)
        return sum(map(logsumexp, pieces)) - self.score(y)


class Enumerated(Listed):
    """A chain. `transition` is [T-1, L, L], and `longer` has [T-2, L, L, L] and so on."""

    def __init__(self, unary, transition, mask, start, end, longer=()):
        self.positions = positions = np.flatnonzero(mask).tolist()
        self.tables = [unary, transition, *longer]
        self.windows = [
            [positions[n - order : n + 1] for n in range(order, len(positions))]
            for order in range(len(self.tables))
        ]
        parts = [
            (window, self.tables[order][window[-1] - order])
            for order, windows in enumerate(self.windows)
            for window in windows
        ]
        if positions:
            parts += [(positions[:1], start), (positions[-1:], end)]
        labels = np.shape(unary)[-1]
        super().__init__(labels * np.asarray(mask, int), labels, parts)

    def memm_log_probs(self):
        """Of every output: each label is chosen by the parts that end with it."""
        total = np.zeros(len(self.outputs))
        for t in self.positions:
            rivals = np.repeat(self.outputs[None], self.labels, 0)
            rivals[..., t] = np.arange(self.labels)[:, None]
            own = [(scope, table) for scope, table in self.parts if scope[-1] == t]
            steps = sum(table[*np.moveaxis(rivals[..., scope], -1, 0)] for scope, table in own)
            total += np.nan_to_num(logsumexp(steps), neginf=0)
        return self.scores - total

    def part_marginals(self):
        """Of the longest windows."""
        order, result = len(self.tables) - 1, np.zeros(np.shape(self.tables[-1]))
        for window in self.windows[-1]:
            result[window[-1] - order] = self.joint(window, result.shape[1:])
        return result

    def charts(self):
        """Over the last labels, with L for those before the start."""
        order = len(self.tables) - 1
        shape = self.length, *[self.labels + 1] * (order - 1), self.labels
        forward, backward = np.full((2, *shape), -np.inf)
        for n, t in enumerate(self.positions):
            window, is_last = self.positions[max(n + 1 - order, 0) : n + 1], t == self.positions[-1]
            place = t, *[self.labels] * (order - len(window))
            done = [part for part in self.parts[:-1] if part[0][-1] <= t]
            to_come = [part for part in self.parts if part[0][-1] > t] + self.parts[-1:] * is_last
            sizes = [
                self.sizes * np.isin(range(self.length), kept)
                for kept in (self.positions[: n + 1], window + self.positions[n + 1 :])
            ]
            for chart, size, parts in zip((forward, backward), sizes, (done, to_come), strict=True):
                listed = Listed(size, self.labels, parts)
                np.logaddexp.at(chart, (*place, *listed.outputs[:, window].T), listed.scores)
        return forward, backward
