"""`familiar judge`."""

from typing import Annotated, Any

from typer import Option

from familiar import jobs
from familiar.harness.errors import UserError
from familiar.jobs.commands.printing import finish
from familiar.jobs.commands.study import Address, Cpus, Dir


def _option(text: str, *names: str) -> Any:
    return Option(*names, help=text, show_default=False)


def judge(
    out: Dir,
    judge_id: Annotated[str, _option("gold, anthropic/MODEL, openai/MODEL, or a judge that the run has.", "--judge")],
    base_url: Annotated[str | None, _option("A compatible server, such as http://localhost:8000/v1.")] = None,
    api_key_env: Annotated[str | None, _option("The environment variable that holds the key.")] = None,
    name: Annotated[str | None, _option("What tables call this judge.")] = None,
    share: Annotated[
        float | None, _option("Judge this share of the entities, stratified by domain and decile.")
    ] = None,
    tasks: Annotated[
        list[str] | None, _option("answers (the default), clustering or audit. Repeatable.", "--task")
    ] = None,
    batch: Annotated[bool | None, _option("Use the batch API: half the price, within 24 hours.")] = None,
    requests_per_minute: Annotated[float | None, _option("At most this many calls a minute.")] = None,
    tokens_per_minute: Annotated[float | None, _option("At most this many tokens a minute.")] = None,
    max_calls: Annotated[int | None, _option("Stop at this many calls, earlier ones included.")] = None,
    max_spend: Annotated[float | None, _option("Stop at this many dollars, earlier calls included.")] = None,
    price: Annotated[tuple[float, float] | None, _option("Dollars per million input, and output, tokens.")] = None,
    others: Annotated[list[str] | None, _option("Any other setting of a judge, as KEY=VALUE.", "--set")] = None,
    address: Address = None,
    cpus: Cpus = None,
) -> None:
    """Judge a run's stored answers and update its results. Loads no model, and keeps earlier verdicts."""
    if not all("=" in setting for setting in others or ()):
        raise UserError("--set takes KEY=VALUE, as in --set effort=low.")
    settings = {
        "base_url": base_url,
        "api_key_env": api_key_env,
        "name": name,
        "share": share,
        "tasks": tasks or None,
        "batch": batch,
        "requests_per_minute": requests_per_minute,
        "tokens_per_minute": tokens_per_minute,
        "max_calls": max_calls,
        "max_spend": max_spend,
        "price": price and {"input": price[0], "output": price[1]},
    }
    given = {key: value for key, value in settings.items() if value is not None}
    given = dict(setting.split("=", 1) for setting in others or ()) | given
    finish(jobs.judge(out, judge_id, resources=jobs.Resources(address, 0, cpus), **given))
