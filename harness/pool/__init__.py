"""The pools that compute work items on Ray: actors that each hold one model, and tasks for everything derived."""

from familiar.harness.pool.pool import ModelPool
from familiar.harness.pool.tasks import TaskPool

__all__ = ["ModelPool", "TaskPool"]
