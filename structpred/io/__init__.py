"""Corpora, graphical models and model files."""

from structpred.io.corpus import Corpus, read_corpus
from structpred.io.uai import read_uai

__all__ = ["Corpus", "read_corpus", "read_uai"]
