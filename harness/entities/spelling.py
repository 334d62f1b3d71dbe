"""What a name gives away by its spelling alone."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sklearn.pipeline import Pipeline


def ngram_model() -> "Pipeline":
    """The character n-gram classifier of Brzezinka (2026), unfitted. It takes a sequence of names."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    return make_pipeline(
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), min_df=2), LogisticRegression(C=1.0, max_iter=2000)
    )
