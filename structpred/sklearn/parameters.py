"""Turns sklearn-crfsuite's parameters into those of `Tagger.train`, or refuses them by name."""

import math
import numbers
from typing import Any

from structpred.tasks import objectives

_NO_LIMIT = 2**31 - 1
_ALGORITHMS = {
    "l2sgd": "'lbfgs' reaches the same optimum",
    "ap": "objective='perceptron' is the nearest",
    "pa": "objective='hinge' is the nearest",
    "arow": "objective='hinge' is the nearest",
}
_LACKING = {
    ("num_memories", "linesearch", "max_linesearch"): "its L-BFGS needs no tuning",
    ("epsilon", "period"): "it stops when 10 iterations gain less than `delta`",
    ("model_filename", "keep_tempfiles"): "use `save` and `CRF.load`, or pickle",
    ("trainer_cls",): "`training_log_` has each iteration",
    (
        *("calibration_eta", "calibration_rate", "calibration_samples", "calibration_candidates"),
        *("calibration_max_trials", "pa_type", "c", "error_sensitive", "averaging", "variance"),
        "gamma",
    ): "it belongs to an algorithm other than 'lbfgs'",
}


def refuse_lacking(given: dict[str, Any]) -> None:
    """Of the further arguments, only sklearn-crfsuite's own pass, and only if they are unset."""
    for name, value in given.items():
        reason = next((why for names, why in _LACKING.items() if name in names), None)
        if reason is None:
            raise TypeError(f"CRF has no parameter {name!r}")
        if value is not None and (name, value) != ("keep_tempfiles", False):
            raise TypeError(f"CRF has no parameter {name!r}: {reason}")


def training_options(crf: Any, has_unknown: bool) -> dict[str, Any]:
    """For an estimator's parameters. None is CRFsuite's default."""
    refuse_lacking({x: getattr(crf, x, None) for names in _LACKING for x in names})
    if crf.algorithm not in (None, "lbfgs"):
        advice = _ALGORITHMS.get(crf.algorithm, "there is only 'lbfgs'")
        raise ValueError(f"CRF has no algorithm={crf.algorithm!r}; {advice}")
    is_searched = objectives.family(crf.objective) == "full passes"
    if crf.algorithm and not is_searched:
        raise ValueError(f"objective={crf.objective!r} is not trained by algorithm='lbfgs'")
    for name in "c1", "c2", "min_freq", "delta", "max_iterations":
        value, is_count = getattr(crf, name), name == "max_iterations"
        kind: Any = numbers.Integral if is_count else numbers.Real
        if value is not None and not (isinstance(value, kind) and 0 <= value < math.inf):
            wanted = "a whole number" if is_count else "a finite number"
            raise ValueError(f"{name} must be {wanted}, 0 or more, not {value!r}")
    for name in "all_possible_states", "all_possible_transitions":
        if getattr(crf, name) not in (None, False, True):
            raise ValueError(f"{name} must be True or False, not {getattr(crf, name)!r}")
    if crf.objective == "hmm":
        for name in "c1", "c2", "min_freq", "delta", "max_iterations", "all_possible_states":
            if getattr(crf, name):
                raise ValueError(f"objective='hmm' is counted, and takes no {name}")
    # Unknown labels hide the transitions around them.
    has_all = has_unknown if crf.all_possible_transitions is None else crf.all_possible_transitions
    transitions = "all" if has_all else "observed"
    limit = crf.max_iterations or (_NO_LIMIT if is_searched else None)
    return {
        "objective": crf.objective,
        "l1": crf.c1 or 0.0,
        "l2": crf.c2,
        "pairs": "all" if crf.all_possible_states else "observed",
        "transitions": None if crf.objective == "hmm" else transitions,
        "min_freq": crf.min_freq or 0,
        "max_iterations": limit,
        "tolerance": 1e-5 if crf.delta is None else crf.delta,
        "order": crf.order,
        "max_labels": crf.max_labels,
        "forbidden": crf.forbidden_transitions or (),
        "progress": bool(crf.verbose),
        "constrain": False,
        "patience": None,
    }
