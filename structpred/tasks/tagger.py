"""A sequence tagger: features, a linear scorer and a Chain, trained by `sp.fit`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from structpred import metrics
from structpred.features import (
    Columns,
    Extractor,
    FeatureDicts,
    Features,
    LinearScorer,
    Template,
    arrays,
    text_template,
)
from structpred.features.scorer import ChainInputs, Params
from structpred.io.files import PathLike
from structpred.structures.chain import Chain
from structpred.structures.checks import ABSENT
from structpred.tasks import hmm, objectives, tagger_file
from structpred.tasks import labels as label_sets
from structpred.tasks.labels import Label
from structpred.training import batching
from structpred.training.fit import fit
from structpred.training.result import FitResult, Status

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
class Tagger:
    """Labels each token of a sequence. Make one with `Tagger.train` or `Tagger.load`.

    Attributes:
      labels: in the order of their numbers.
      features: turns sequences into attributes.
      scorer: with `params`, turns attributes into a Chain.
      objective: the name of what was minimised.
      scheme: "bio" or "iobes" if predictions are held to that scheme, else None.
      fields: how many fields a token has, if `features` is a template.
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
        progress: bool | None = None,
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
          patience, max_iterations, progress: as in `sp.fit`.
          constrain: if the training labels obey BIO or IOBES, hold predictions to it.
          warm_start: start from this tagger's features, labels and weights, and add new ones. Order
            2 stays order 2.
          max_labels: refuse more labels than this, since cost grows with their square.
        """
        if objective not in objectives.NAMES:
            raise ValueError(f"objective must be one of {objectives.NAMES}, not {objective!r}")
        l2 = objectives.default_l2(objective) if l2 is None else l2
        if objective == "hmm" and (l1 or l2 or dev or warm_start or pairs != "observed"):
            raise ValueError("an HMM is counted: it takes no l1, l2, dev, pairs or warm start")
        if objective == "hmm" and order != 1:
            raise ValueError("an HMM has order 1")
        if warm_start and warm_start.objective == "hmm":
            raise ValueError("an HMM cannot be a warm start")
        sequences = _as_sequence(sequences)
        if features is None:
            features = (
                warm_start.features if warm_start else _default_features(sequences, objective)
            )
        fields = None
        if isinstance(features, Template):
            sequences = Columns.of(sequences)
            fields = len(sequences.fields)
        elif not _takes_one_argument(features):
            raise TypeError(
                "features must take a list of sequences, as sp.features.Template(text) and "
                "sp.features.FeatureFunction(lambda x, i: ...) do"
            )
        extracted = _extract(features, sequences, objective)
        flat = label_sets.flatten(labels, extracted.lengths)
        names = label_sets.inventory(flat, warm_start.labels if warm_start else (), max_labels)
        gold, is_partial = label_sets.numbered(flat, names), None in flat
        if is_partial and objective not in objectives.SUMS_OVER_UNKNOWN:
            raise ValueError(f"the {objective} objective needs every label; crf and memm do not")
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
        tagger = cls(names, features, scorer, params, objective, scheme, fields)

        in_minibatches = objective in objectives.TRAINED_IN_MINIBATCHES
        size = objectives.MINIBATCH_POSITIONS if in_minibatches else None
        data = [
            block.batch(inputs, block.take(gold, ABSENT), example_weights)
            for block, inputs in tagger._encode(extracted, size)
        ]
        if objective == "hmm":
            token_weights = np.repeat(example_weights, extracted.lengths)
            result = _counted(scorer, hmm.estimate(scorer, extracted, gold, token_weights), data)
        else:
            sizes = scorer.typical_sizes(extracted)
            del extracted
            result = fit(
                scorer,
                params,
                data,
                l1=l1,
                l2=l2,
                dev=dev and tagger._error_on(*dev),
                patience=patience,
                progress=progress,
                **objectives.fit_settings(objective, is_partial, len(data), max_iterations, sizes),
            )
        objectives.warn_if_short(result)
        tagger.params, tagger.result = jax.device_get(result.params), result
        return tagger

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
            yield block, self._run(_itself, self.scheme, self.params, inputs, None)

    @property
    def label_names(self) -> list[str]:
        """The labels as text."""
        return list(map(str, self.labels))

    def all_weights(self) -> np.ndarray:
        """Every weight of the model, in one row."""
        return np.concatenate([np.ravel(each) for each in self.params.values()])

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

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_run"}

    def _extract(self, sequences: Any) -> Features:
        sequences = _as_sequence(sequences)
        if self.fields is not None and isinstance(self.features, Template):
            sequences = Columns.of(sequences, self.fields)
        return _extract(self.features, sequences, self.objective)

    def _encode(
        self, features: Features, positions: int | None = None, round_shapes: bool = False
    ) -> _Encoded:
        largest = batching.block_positions(self.scorer.scores_per_position)
        size = min(positions or largest, largest)
        blocks = batching.plan(features.lengths, size, round_shapes=round_shapes)
        inputs = self.scorer.encode(features, blocks, round_shapes=round_shapes)
        return list(zip(blocks, inputs, strict=True))

    @functools.cached_property
    def _run(self) -> Callable[..., Any]:
        """A compiled query of the model's distribution for one block."""
        scorer, labels, is_local = self.scorer, self.labels, self.objective == "memm"

        def run(query: Any, scheme: str | None, params: Params, inputs: Any, known: Any) -> Any:
            chain = scorer(params, inputs)
            if scheme:
                chain = chain.constrain(**label_sets.SCHEMES[scheme](labels))  # type: ignore[arg-type]
            if is_local:
                chain = chain.locally_normalized()
            return query(chain if known is None else chain.given(known))

        return jax.jit(run, static_argnums=(0, 1))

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
        params = jax.device_put(params)
        answers = [
            self._run(
                query, self.scheme, params, inputs, None if held is None else block.take(held)
            )
            for block, inputs in encoded
        ]
        return batching.collect([block for block, _ in encoded], answers)

    def _named(self, numbers: np.ndarray, lengths: np.ndarray) -> list[list[Label]]:
        _require_possible(numbers != ABSENT, lengths)
        return arrays.split([self.labels[number] for number in numbers.tolist()], lengths)

    def _error_on(self, sequences: Any, labels: Labels) -> Callable[[Params], float]:
        extracted = self._extract(sequences)
        if all(label is None for label in label_sets.flatten(labels, extracted.lengths)):
            raise ValueError("the dev set has no labelled token")
        encoded = self._encode(extracted)

        def error(params: Params) -> float:
            best = self._per_token(Chain.argmax, params, encoded)
            report = metrics.tagging_report(labels, self._named(best, extracted.lengths))
            return 1 - report.get("f1", report["accuracy"])

        return error


def _takes_one_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    return True


def _itself(chain: Chain) -> Chain:
    return chain


def _as_sequence(sequences: Any) -> Any:
    return sequences if isinstance(sequences, Columns) else list(sequences)


def _extract(features: Extractor, sequences: Any, objective: str) -> Features:
    extracted = features(sequences)
    return hmm.with_hmm_terms(extracted) if objective == "hmm" else extracted


def _default_template(columns: Sequence[int], objective: str) -> Template:
    """The built-in features for text. An HMM emits just the fields of each token."""
    if objective == "hmm":
        return Template("".join(f"U{column}:%x[0,{column}]\n" for column in columns))
    return text_template(columns)


def _default_features(sequences: Any, objective: str) -> Extractor:
    if isinstance(sequences, Columns):
        return _default_template(range(max(len(sequences.fields), 1)), objective)
    token = next((sequence[0] for sequence in sequences if len(sequence)), "")
    if isinstance(token, str) or not isinstance(token, Iterable):
        return _default_template([0], objective)
    if isinstance(token, Mapping) or not all(isinstance(field, str) for field in token):
        return FeatureDicts()
    if isinstance(token, tuple) and token:
        return _default_template(range(len(token)), objective)
    raise ValueError(
        "a token that is a list of strings could be attributes or fields: give "
        "features=sp.features.FeatureDicts(), or sp.features.text_template(columns)"
    )


def _example_weights(weights: Sequence[float] | None, count: int) -> np.ndarray:
    array = np.ones(count) if weights is None else np.asarray(weights, float)
    if array.shape != (count,) or not np.isfinite(array).all() or (array < 0).any():
        raise ValueError(f"weights must be {count} finite numbers, 0 or more: one per sequence")
    return array


def _counted(scorer: LinearScorer, params: Params, data: list) -> FitResult:
    """The result of an estimate in closed form; its objective is -log p(x, y)."""
    scored = fit(
        scorer, params, data, loss=lambda d, y: -d.score(y), max_iterations=0, progress=False
    )
    return scored._replace(status=Status.CONVERGED)


def _require_possible(possible: np.ndarray, lengths: np.ndarray) -> None:
    if not possible.all():
        sequence = arrays.expand(lengths)[0][np.argmin(possible)]
        raise ValueError(
            f"sequence {sequence} has no possible labelling: its known labels break the tag "
            "scheme, or its scores overflow"
        )
