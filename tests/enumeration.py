"""The oracle: a chain's distribution by listing every output, in float64 NumPy."""

import itertools

import numpy as np

ABSENT = -2
logsumexp = np.logaddexp.reduce


class Enumerated:
    """One example. `transition` is [T-1, L, L]; outputs hold ABSENT at masked positions."""

    def __init__(self, unary, transition, mask, start, end):
        self.unary, self.transition, self.start, self.end = (
            np.asarray(x, np.float64) for x in (unary, transition, start, end)
        )
        self.length, self.labels = self.unary.shape
        self.positions = np.flatnonzero(mask).tolist()
        choices = [range(self.labels) if keep else [ABSENT] for keep in mask]
        self.outputs = np.array(list(itertools.product(*choices)), int)
        self.scores = np.array([self.score(y) for y in self.outputs])
        self.log_z = logsumexp(self.scores)
        self.possible = self.log_z > -np.inf
        self.log_probs = self.scores - (self.log_z if self.possible else 0)
        self.probs = np.exp(self.log_probs)

    def steps(self, y):
        """For each unmasked position, the scores of its labels after the label before it."""
        for n, t in enumerate(self.positions):
            entering = self.transition[t - 1, y[self.positions[n - 1]]] if n else self.start
            yield t, self.unary[t] + entering + (self.end if t == self.positions[-1] else 0)

    def score(self, y):
        return sum((scores[y[t]] for t, scores in self.steps(y)), 0.0)

    def memm_log_prob(self, y):
        if self.score(y) == -np.inf:
            return -np.inf
        return sum((scores[y[t]] - logsumexp(scores) for t, scores in self.steps(y)), 0.0)

    def agreeing(self, y):
        """Which outputs match the entries of y that are not negative."""
        return ((self.outputs == y) | (y < 0) | (self.outputs == ABSENT)).all(-1)

    def marginals(self):
        return np.einsum("n,ntl->tl", self.probs, self.outputs[..., None] == np.arange(self.labels))

    def part_marginals(self):
        result = np.zeros_like(self.transition)
        for before, t in itertools.pairwise(self.positions):
            np.add.at(result[t - 1], (self.outputs[:, before], self.outputs[:, t]), self.probs)
        return result

    def entropy(self):
        allowed = self.scores > -np.inf
        return -(self.probs[allowed] * self.log_probs[allowed]).sum()

    def kl(self, other):
        allowed = self.scores > -np.inf
        if (other.scores[allowed] == -np.inf).any():
            return np.inf
        return (self.probs[allowed] * (self.log_probs[allowed] - other.log_probs[allowed])).sum()

    def block_loss(self, y, blocks):
        if self.score(y) == -np.inf:
            return np.inf
        freed = [np.where(np.isin(np.arange(self.length), block), -1, y) for block in blocks]
        return sum(logsumexp(self.scores[self.agreeing(free)]) - self.score(y) for free in freed)

    def charts(self):
        forward, backward = np.full((2, self.length, self.labels), -np.inf)
        for n, t in enumerate(self.positions):
            head, tail = (np.isin(np.arange(self.length), p) for p in np.split(self.positions, [n]))
            head[t], zeros = True, np.zeros(self.labels)
            prefixes = Enumerated(self.unary, self.transition, head, self.start, zeros)
            unary = np.where((np.arange(self.length) == t)[:, None], 0, self.unary)
            suffixes = Enumerated(unary, self.transition, tail, zeros, self.end)
            for label in range(self.labels):
                forward[t, label] = logsumexp(prefixes.scores[prefixes.outputs[:, t] == label])
                backward[t, label] = logsumexp(suffixes.scores[suffixes.outputs[:, t] == label])
        return forward, backward
