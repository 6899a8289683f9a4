"""Scoring outlines against reference ones."""

from mmsam_geo.evaluation.layers import evaluate, score_layer
from mmsam_geo.evaluation.scores import Scores

__all__ = ["Scores", "evaluate", "score_layer"]
