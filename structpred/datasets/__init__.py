"""Public data sets by name, downloaded once and checked, or read from a folder of your own."""

from structpred.datasets.catalogue import DATASETS, Dataset
from structpred.datasets.download import path

__all__ = ["DATASETS", "Dataset", "path"]
