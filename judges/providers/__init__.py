"""The two protocols that judges speak. An SDK takes seconds to import, so each loads only when it is called."""

from familiar.judges.judge import Judge
from familiar.judges.providers.base import CallError, Provider, Reply

__all__ = ["CallError", "Provider", "Reply", "connect"]


def connect(judge: Judge, key: str) -> Provider:
    if judge.provider == "anthropic":
        from familiar.judges.providers.anthropic import AnthropicProvider

        return AnthropicProvider(judge, key)
    from familiar.judges.providers.openai import OpenAIProvider

    return OpenAIProvider(judge, key)
