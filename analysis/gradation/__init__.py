"""Gradation: does a familiarity score rise with an entity's popularity, or only tell real from fabricated?"""

from familiar.analysis.gradation.comparison import compare_models, family_test, summarise_model
from familiar.analysis.gradation.domain import grade_domain
from familiar.analysis.gradation.heads import rank_heads
from familiar.analysis.gradation.section import section

__all__ = ["compare_models", "family_test", "grade_domain", "rank_heads", "section", "summarise_model"]
