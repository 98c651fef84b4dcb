"""From tokens to attributes, and from attributes to a Chain."""

from structpred.features.attributes import Attributes, Extractor, Features
from structpred.features.dicts import FeatureDicts, FeatureFunction
from structpred.features.scorer import LinearScorer
from structpred.features.template import Columns, Template
from structpred.features.text import text_template

__all__ = [
    "Attributes",
    "Columns",
    "Extractor",
    "FeatureDicts",
    "FeatureFunction",
    "Features",
    "LinearScorer",
    "Template",
    "text_template",
]
