"""From tokens to attributes, and from attributes to a Chain."""

from structpred.features.attributes import Attributes, Extractor, Features
from structpred.features.conjunctions import Conjunctions
from structpred.features.dicts import FeatureDicts, FeatureFunction
from structpred.features.lines import LINE_FEATURES, LineFeatures, line_attributes
from structpred.features.scorer import LinearScorer
from structpred.features.template import Columns, Template
from structpred.features.text import text_template

__all__ = [
    "LINE_FEATURES",
    "Attributes",
    "Columns",
    "Conjunctions",
    "Extractor",
    "FeatureDicts",
    "FeatureFunction",
    "Features",
    "LineFeatures",
    "LinearScorer",
    "Template",
    "line_attributes",
    "text_template",
]
