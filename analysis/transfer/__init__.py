"""Transfer: does a probe trained under one prompt, or on one domain, work under another?"""

from familiar.analysis.transfer.designs import compare_sources
from familiar.analysis.transfer.section import section
from familiar.analysis.transfer.sources import CONTRASTS, Source, fit_source

__all__ = ["CONTRASTS", "Source", "compare_sources", "fit_source", "section"]
