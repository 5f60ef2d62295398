"""The base of pipeline steps that learn nothing."""

from typing import Any, Self

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags


class StatelessTransformer(TransformerMixin, BaseEstimator):
    """A transformer that counts as fitted from the start."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Do nothing, and return the transformer."""
        return self

    def set_output(self, *, transform: str | None = None) -> Self:
        """Let a pipeline set its output. This step gives Windows in any case."""
        return self

    def __sklearn_tags__(self) -> Tags:
        """Tell scikit-learn that no fit is needed."""
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
