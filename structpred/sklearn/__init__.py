"""The tagger as a scikit-learn estimator, which can stand in for `sklearn_crfsuite`."""

from structpred.sklearn import metrics, scorers, utils
from structpred.sklearn.estimator import CRF

__all__ = ["CRF", "metrics", "scorers", "utils"]
