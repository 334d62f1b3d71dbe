import pytest

from support.judge_server import KEY, JudgeServer


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    """No real key or address, and retries without the wait."""
    for provider in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{provider}_API_KEY", KEY)
        monkeypatch.delenv(f"{provider}_BASE_URL", raising=False)
    monkeypatch.setattr("familiar.judges.limits.FIRST_BACKOFF_SECONDS", 0.002)


@pytest.fixture
def server():
    with JudgeServer() as running:
        yield running


@pytest.fixture(params=["anthropic", "openai"])
def provider(request):
    return request.param
