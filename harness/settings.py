"""Settings that users write in YAML, and one way to load them and explain mistakes."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Base of every block of settings: immutable, and unknown keys are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)
