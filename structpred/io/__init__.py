"""Corpora and model files."""

from structpred.io.corpus import Corpus, read_corpus

__all__ = ["Corpus", "read_corpus"]
