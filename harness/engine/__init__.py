"""The model engine: rows in, records out. It knows nothing of Ray, studies or the store."""

from familiar.harness.engine.batching import Limits
from familiar.harness.engine.engine import Engine
from familiar.harness.engine.loading import load_engine, load_tokenizer
from familiar.harness.engine.prompts import Rendered, Renderer

__all__ = ["Engine", "Limits", "Rendered", "Renderer", "load_engine", "load_tokenizer"]
