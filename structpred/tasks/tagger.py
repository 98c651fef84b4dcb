"""A sequence tagger: features, a linear scorer and a Chain, trained by `sp.fit`."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from structpred import metrics
from structpred.features import Extractor, Features, LinearScorer, arrays
from structpred.features.groups import TRANSITIONS, LeftOut
from structpred.features.scorer import ChainInputs, Params
from structpred.io.files import PathLike
from structpred.structures.chain import Chain
from structpred.structures.checks import ABSENT
from structpred.tasks import hmm, tagger_file
from structpred.tasks import labels as label_sets
from structpred.tasks.extraction import Extracted
from structpred.tasks.labels import Label
from structpred.tasks.options import Options, Retrainable, Trainer
from structpred.training import batching
from structpred.training.devices import Choice
from structpred.training.programs import Program
from structpred.training.result import FitResult

_MINIBATCH_POSITIONS = 2**10

Labels = Sequence[Sequence[Label | None]]
_Encoded = list[tuple[batching.Block, ChainInputs]]


class Weight(NamedTuple):
    """One weight of a tagger. `previous` is None if it is on one label alone.

    For a weight of order 2 it is the two labels before, the second None if it may be any.
    """

    value: float
    attribute: str | None  # None for a plain transition
    previous: Label | tuple[Label | None, ...] | None
    label: Label


@dataclasses.dataclass(eq=False, repr=False)
class Tagger(Retrainable):
    """Labels each token of a sequence. Make one with `Tagger.train` or `Tagger.load`.

    Attributes:
      labels: in the order of their numbers.
      features: turns sequences into attributes.
      scorer: with `params`, turns attributes into a Chain.
      objective: the name of what was minimised.
      scheme: "bio" or "iobes" if predictions are held to that scheme, else None.
      fields: how many fields a token has, if `features` reads fields, as a template does.
      notes: any JSON data to keep in the model file.
      result: how training went; None after loading.

    >>> tagger = Tagger.train([["a", "cat"], ["a", "dog"]], [["DET", "NOUN"]] * 2)
    >>> tagger.predict([["a", "bird"]])
    [['DET', 'NOUN']]
    """

    labels: list[Label]
    features: Extractor
    scorer: LinearScorer
    params: Params
    objective: str
    scheme: str | None
    fields: int | None
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)
    result: FitResult | None = None

    @classmethod
    def train(
        cls,
        sequences: Any,
        labels: Labels,
        *,
        features: Extractor | None = None,
        objective: str = "crf",
        l1: float = 0.0,
        l2: float | None = None,
        pairs: str = "observed",
        min_count: int = 1,
        order: int = 1,
        weights: Sequence[float] | None = None,
        dev: tuple[Any, Labels] | None = None,
        patience: int | None = 20,
        max_iterations: int | None = None,
        constrain: bool = True,
        warm_start: "Tagger | None" = None,
        max_labels: int = label_sets.MAX_LABELS,
        without: Sequence[str] = (),
        tolerance: float = 1e-5,
        seed: int | None = None,
        devices: Choice = None,
        workdir: PathLike | None = None,
        progress: bool | None = None,
        retrainable: bool = False,
    ) -> "Tagger":
        """Trains a tagger.

        Args:
          sequences: lists of tokens, in the form that `features` reads.
          labels: a string or an integer for each token, or None if it is unknown.
          features: by default `text_template` for tokens that are strings or tuples of strings,
            and `FeatureDicts` for dicts and vectors.
          objective: crf, memm, pseudolikelihood, softmax_margin, perceptron, hinge or hmm.
          l1, l2: the penalties; `l2` is 1 by default, but 0 for the perceptron and the HMM.
          pairs, min_count, order: as in `LinearScorer.build`.
          weights: one for each sequence.
          dev: sequences and labels on which to stop early, by chunk F1 or else by accuracy.
          patience, max_iterations, tolerance, devices, workdir, progress: as in `sp.fit`.
          constrain: if the training labels obey BIO or IOBES, hold predictions to it.
          warm_start: start from this tagger's features, labels and weights, and add new ones. Order
            2 stays order 2.
          max_labels: refuse more labels than this, since cost grows with their square.
          without: names of features to leave out, in which `*` is any text; or `transitions`.
          seed: of the order of the minibatches, for the perceptron and the hinge loss.
          retrainable: keep the encoded data, for `retrain`.
        """
        stopping = patience, max_iterations, tolerance
        options = Options(
            objective, l1, l2, *stopping, seed, devices, workdir, progress, retrainable
        )
        if objective == "hmm" and (dev or warm_start or without or pairs != "observed"):
            raise ValueError("an HMM is counted: it takes no dev, pairs, without or warm start")
        if objective == "hmm" and order != 1:
            raise ValueError("an HMM has order 1")
        if warm_start and warm_start.objective == "hmm":
            raise ValueError("an HMM cannot be a warm start")
        if without and (warm_start or (order == 2 and TRANSITIONS in without)):
            raise ValueError("a warm start, or order 2, would bring back what is left out")
        if warm_start and features is None and not isinstance(sequences, Extracted):
            features = warm_start.features
        corpus = Extracted.of(sequences, features, objective)
        extracted = LeftOut(without).from_features(_for_objective(corpus.features, objective))
        flat = label_sets.flatten(labels, extracted.lengths)
        names = label_sets.inventory(flat, warm_start.labels if warm_start else (), max_labels)
        gold = label_sets.numbered(flat, names)
        options.require_labels(None in flat)
        example_weights = _example_weights(weights, len(extracted.lengths))

        order = 2 if warm_start and warm_start.scorer.order == 2 and order == 1 else order
        scorer = LinearScorer.build(
            extracted, gold, len(names), pairs=pairs, min_count=min_count, order=order
        )
        params = scorer.zeros()
        if warm_start:
            scorer, params = scorer.including(warm_start.scorer, warm_start.params)
            constrain = constrain and warm_start.scheme is not None
        scheme = label_sets.scheme_followed(names, gold, extracted.is_first) if constrain else None
        untrained = cls(names, corpus.extractor, scorer, params, objective, scheme, corpus.fields)
        trainer = untrained._trainer(extracted, gold, example_weights, dev, options)
        del corpus, extracted
        return cls._trained_by(trainer, options)

    def _trainer(
        self, extracted: Features, gold: np.ndarray, weights: np.ndarray, dev: Any, first: Options
    ) -> Trainer:
        if self.objective == "hmm":
            counted = hmm.estimate(self.scorer, extracted, gold, weights.repeat(extracted.lengths))
            return lambda *_: dataclasses.replace(
                self, params=counted.params, result=counted, notes={}
            )
        size = _MINIBATCH_POSITIONS if first.in_minibatches else None
        data = [
            block.batch(inputs, block.take(gold, ABSENT), weights)
            for block, inputs in self._encode(extracted, size, shares=first.device_count)
        ]
        sizes, error = self.scorer.typical_sizes(extracted), dev and self._error_on(*dev)

        def trainer(options: Options, start: Params | None) -> Tagger:
            tagger = dataclasses.replace(self, objective=options.objective, notes={})
            watch = error and functools.partial(error, tagger)
            tagger.result = options.fit(
                self.scorer, start or self.params, data, sizes, bool((gold < 0).any()), watch
            )
            tagger.params = tagger.result.params
            return tagger

        return trainer

    def predict(self, sequences: Any, known: Labels | None = None) -> list[list[Label]]:
        """The best labels for each sequence, holding those of `known` that are not None."""
        return self._named(*self._query(Chain.argmax, sequences, known))

    def predict_marginals(self, sequences: Any, known: Labels | None = None) -> list[np.ndarray]:
        """For each sequence, [T, L] probabilities in the order of `labels`."""
        marginals, lengths = self._query(Chain.marginals, sequences, known)
        _require_possible(marginals.reshape(-1, len(self.labels)).sum(1) > 0, lengths)
        return arrays.split(marginals.reshape(-1, len(self.labels)), lengths)

    def evaluate(self, sequences: Any, labels: Labels) -> dict[str, Any]:
        """`sp.metrics.tagging_report` of the predictions."""
        return metrics.tagging_report(labels, self.predict(sequences))

    def chains(self, sequences: Any) -> Iterator[tuple[batching.Block, Chain]]:
        """The distributions that `predict` decodes, block by block, for any other query."""
        extracted = self._extract(sequences)
        for block, inputs in self._encode(extracted):
            yield block, self._program(_itself)(self.params, inputs, None)

    @property
    def label_names(self) -> list[str]:
        """The labels as text."""
        return list(map(str, self.labels))

    def all_weights(self) -> np.ndarray:
        """Every weight of the model, in one row."""
        return np.concatenate([np.ravel(each) for each in self.params.values()])

    def transition_weights(self) -> np.ndarray:
        """[L, L]: the plain weight of label i followed by label j."""
        table = np.zeros(len(self.labels) ** 2, np.float32)
        table[self.scorer.transition_cells] = self.params["transition"]
        return table.reshape(len(self.labels), -1)

    def strongest_weights(self, count: int, *, transitions: bool = False) -> list[Weight]:
        """The non-zero weights of greatest size: of attributes, or of plain transitions."""
        found = []
        for value, attribute, numbers in self.scorer.strongest(self.params, count, transitions):
            *before, label = (None if n is None else self.labels[n] for n in numbers)
            previous = tuple(before) if len(before) > 1 else next(iter(before), None)
            found.append(Weight(value, attribute, previous, cast(Label, label)))
        return found

    def save(self, path: PathLike) -> None:
        """Writes one self-contained file, atomically. Python feature functions are not stored."""
        tagger_file.write(path, vars(self))

    @classmethod
    def load(cls, path: PathLike, features: Extractor | None = None) -> "Tagger":
        """Reads a saved tagger. Give `features` again if they were Python functions."""
        return cls(**tagger_file.read(path, features))

    def __repr__(self) -> str:
        size = self.all_weights().size
        return f"Tagger({self.objective}, {len(self.labels)} labels, {size:,} weights)"

    def _extract(self, sequences: Any) -> Features:
        corpus = Extracted.of(sequences, self.features, fields=self.fields)
        return _for_objective(corpus.features, self.objective)

    def _encode(
        self,
        features: Features,
        step: int | None = None,
        round_shapes: bool = False,
        shares: int = 1,
    ) -> _Encoded:
        """`step` positions, by default all, are to make at least `shares` blocks."""
        size = batching.block_positions(self.scorer.scores_per_position)
        if step or shares > 1:
            size = min(size, -(-(step or int(features.lengths.sum())) // shares))
        blocks = batching.plan(features.lengths, size, round_shapes=round_shapes)
        inputs = self.scorer.encode(features, blocks, round_shapes=round_shapes)
        return list(zip(blocks, inputs, strict=True))

    @functools.cached_property
    def _programs(self) -> dict[Any, Program]:
        return {}

    def _program(self, query: Callable[[Chain], Any]) -> Program:
        """A compiled query of the model's distribution for one block."""
        scorer, labels, scheme = self.scorer, self.labels, self.scheme
        is_local = self.objective == "memm"

        def run(params: Params, inputs: Any, known: Any) -> Any:
            chain = scorer(params, inputs)
            if scheme:
                chain = chain.constrain(**label_sets.SCHEMES[scheme](labels))  # type: ignore[arg-type]
            if is_local:
                chain = chain.locally_normalized()
            return query(chain if known is None else chain.given(known))

        if (query, scheme) not in self._programs:
            self._programs[query, scheme] = Program(run)
        return self._programs[query, scheme]

    def _query(self, query: Any, sequences: Any, known: Labels | None) -> tuple[Any, np.ndarray]:
        extracted = self._extract(sequences)
        held = None
        if known is not None:
            held = label_sets.numbered(label_sets.flatten(known, extracted.lengths), self.labels)
        encoded = self._encode(extracted, round_shapes=True)
        return self._per_token(query, self.params, encoded, held), extracted.lengths

    def _per_token(
        self, query: Any, params: Params, encoded: _Encoded, held: np.ndarray | None = None
    ) -> np.ndarray:
        params, run = jax.device_put(params), self._program(query)
        answers = [
            run(params, inputs, None if held is None else block.take(held))
            for block, inputs in encoded
        ]
        return batching.collect([block for block, _ in encoded], answers)

    def _named(self, numbers: np.ndarray, lengths: np.ndarray) -> list[list[Label]]:
        _require_possible(numbers != ABSENT, lengths)
        return arrays.split([self.labels[number] for number in numbers.tolist()], lengths)

    def _error_on(self, sequences: Any, labels: Labels) -> Callable[["Tagger", Params], float]:
        extracted = self._extract(sequences)
        if all(label is None for label in label_sets.flatten(labels, extracted.lengths)):
            raise ValueError("the dev set has no labelled token")
        encoded = self._encode(extracted)

        def error(tagger: Tagger, params: Params) -> float:
            best = tagger._per_token(Chain.argmax, params, encoded)
            report = metrics.tagging_report(labels, self._named(best, extracted.lengths))
            return 1 - report.get("f1", report["accuracy"])

        return error


def _itself(chain: Chain) -> Chain:
    return chain


def _for_objective(features: Features, objective: str) -> Features:
    return hmm.with_hmm_terms(features) if objective == "hmm" else features


def _example_weights(weights: Sequence[float] | None, count: int) -> np.ndarray:
    array = np.ones(count) if weights is None else np.asarray(weights, float)
    if array.shape != (count,) or not np.isfinite(array).all() or (array < 0).any():
        raise ValueError(f"weights must be {count} finite numbers, 0 or more: one per sequence")
    return array


def _require_possible(possible: np.ndarray, lengths: np.ndarray) -> None:
    if not possible.all():
        sequence = arrays.expand(lengths)[0][np.argmin(possible)]
        raise ValueError(
            f"sequence {sequence} has no possible labelling: its known labels break the tag "
            "scheme, or its scores overflow"
        )
