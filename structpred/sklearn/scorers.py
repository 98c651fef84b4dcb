"""Values for the `scoring` argument of scikit-learn's searches and cross-validation."""

from sklearn.metrics import make_scorer

from structpred.sklearn import metrics

__all__ = ["chunk_f1", "flat_accuracy", "sequence_accuracy"]

chunk_f1 = make_scorer(metrics.chunk_f1_score)
flat_accuracy = make_scorer(metrics.flat_accuracy_score)
sequence_accuracy = make_scorer(metrics.sequence_accuracy_score)
