"""The machines of a run: starting or joining Ray, and what each node can hold."""

from familiar.harness.cluster.resources import Resources
from familiar.harness.cluster.session import best_dtype, connect

__all__ = ["Resources", "best_dtype", "connect"]
