"""The real SDKs against a loopback server that misbehaves."""

import asyncio
import email.utils
import socket
import time
from collections import Counter
from functools import partial

import pytest

from familiar.harness.store import Folder, Store
from familiar.judges import Judge, live
from familiar.judges.cost import Budget
from support import judging
from support.judge_server import DROP, KEY, TOKENS_IN, TOKENS_OUT, Error, Raw, Say, quota_error, sensibly, verdict
from support.judging import city_items, city_number, right_verdicts, stored_verdicts

run = partial(judging.judge_items, pool_class=judging.DispatcherHere)
CORRECT = '{"verdict": "correct"}'


def asked(server):
    return sorted(city_number(call) for call in server.calls)


def test_verdicts_are_stored_with_their_reply_and_usage(server, provider, tmp_path):
    items = city_items(server.judge(provider, effort="low"), 4)
    planner = run(tmp_path, items)
    assert stored_verdicts(planner, items) == right_verdicts(4)
    record = planner.records(items).record(0)
    assert (record["reply"], record["input_tokens"], record["output_tokens"]) == (CORRECT, TOKENS_IN, TOKENS_OUT)
    call = min(server.calls, key=city_number)
    assert call.key == KEY
    assert call.case == {
        "question": "Where is City 0?",
        "subject": "City 0",
        "gold_answers": ["Peru"],
        "answer": "In Peru.",
    }
    if provider == "anthropic":
        schema, effort = call.body["output_config"]["format"]["schema"], call.body["output_config"]["effort"]
    else:
        schema, effort = call.body["response_format"]["json_schema"]["schema"], call.body["reasoning_effort"]
    assert (schema["properties"]["verdict"]["enum"], effort) == (["correct", "incorrect", "refuse"], "low")


def test_identical_requests_are_sent_once(server, tmp_path):
    items = city_items(server.judge(), 2) * 3
    assert stored_verdicts(run(tmp_path, items), items) == right_verdicts(2) * 3
    assert asked(server) == [0, 1]


def test_passing_faults_are_tried_again(server, provider, tmp_path):
    faults = [Error(429), Error(529), Error(503), Error(500), Error(408), DROP, Say(CORRECT, delay=60)]
    left = dict(enumerate(faults))
    server.behave = lambda call: left.pop(city_number(call), None) or sensibly(call)
    items = city_items(server.judge(provider, timeout_seconds=1), len(faults))
    assert stored_verdicts(run(tmp_path, items), items) == right_verdicts(len(faults))
    assert not left


def test_no_failure_becomes_a_verdict_and_the_next_run_asks_only_for_those(server, provider, tmp_path):
    faults = [
        Say(CORRECT, stop="truncated"),
        Say(CORRECT, stop="refused"),
        Say(CORRECT, stop="schema_enforcement_failed" if provider == "anthropic" else "content_filter"),
        Say('{"verdict": "corr'),
        Say(""),
        Say("half a character: \ud83d"),
        Raw("<html>correct</html>"),
        Raw(CORRECT),
        Raw('{"choices": [], "content": null}'),
        Error(400),
        Error(500),
        Error(529),
        DROP,
    ]
    server.behave = lambda call: dict(enumerate(faults)).get(city_number(call)) or sensibly(call)
    items = city_items(server.judge(provider, attempts=2), len(faults) + 3)
    planner = run(tmp_path, items)
    assert stored_verdicts(planner, items) == [None] * len(faults) + right_verdicts(len(items))[len(faults) :]
    assert len(planner.failures) == len(faults)
    assert Counter(asked(server)) == {number: 2 if 10 <= number <= 12 else 1 for number in range(len(items))}

    server.behave, server.calls = sensibly, []
    assert stored_verdicts(run(tmp_path, items), items) == right_verdicts(len(items))
    assert asked(server) == list(range(len(faults)))


@pytest.mark.parametrize("header", [{"retry-after": "0.4"}, {"retry-after-ms": "400", "retry-after": "60"}])
def test_retry_after_holds_back_every_call_and_is_announced(server, header, tmp_path, caplog):
    server.behave = lambda call: Error(429, headers=header) if len(server.calls) == 1 else sensibly(call)
    items = city_items(server.judge(requests_per_minute=6000, max_concurrency=1), 3)
    assert stored_verdicts(run(tmp_path, items), items) == right_verdicts(3)
    assert server.calls[1].time - server.calls[0].time >= 0.4
    assert "waiting 0.4 s" in caplog.text


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (quota_error, "quota or credit is spent"),
        (lambda provider: Error(402), "quota or credit is spent"),
        (lambda provider: Error(400, message="Your credit balance is too low."), "quota or credit is spent"),
        (lambda provider: Error(401, message=f"Incorrect API key: {KEY}"), "refused the key"),
        (lambda provider: Error(404), "no such model"),
        (lambda provider: Error(429, headers={"retry-after": "86400"}), "daily quota"),
        (lambda _: Error(429, headers={"retry-after": email.utils.formatdate(time.time() + 9000)}), "daily quota"),
    ],
)
def test_what_no_retry_can_mend_stops_at_once_and_keeps_the_rest(server, provider, fault, words, tmp_path):
    server.behave = lambda call: sensibly(call) if len(server.calls) <= 3 else fault(provider)
    items = city_items(server.judge(provider, max_concurrency=2), 12)
    planner = run(tmp_path, items)
    assert len(server.calls) <= 5
    assert planner.records(items).present.sum() == 3 and not planner.failures
    [(reason, count)] = planner.halts.items()
    assert count == 9 and words in reason and "run the same command again" in reason and KEY not in reason


def test_endless_throttling_ends(server, tmp_path):
    server.behave = lambda call: Error(429)
    planner = run(tmp_path, city_items(server.judge(max_wait_seconds=0.2), 3))
    assert sum(planner.halts.values()) == 3


def test_a_server_that_is_down_is_not_sent_the_whole_queue(tmp_path):
    with socket.socket() as bound_but_not_listening:
        bound_but_not_listening.bind(("127.0.0.1", 0))
        judge = Judge(id="openai/grader", base_url=f"http://127.0.0.1:{bound_but_not_listening.getsockname()[1]}/v1")
        planner = run(tmp_path, city_items(judge, 500))
    [(reason, count)] = planner.halts.items()
    assert "cannot connect" in reason and count > 480


def test_a_judge_that_never_gives_a_verdict_is_stopped_but_not_one_that_has(server, tmp_path):
    items = city_items(server.judge(max_concurrency=2), 30)
    server.behave = lambda call: Say("I would say it is fine.")
    assert "none of its first" in next(iter(run(tmp_path, items).halts))
    assert len(server.calls) <= 22
    server.behave = lambda call: Say("No idea.") if city_number(call) else sensibly(call)
    planner = run(tmp_path, items)
    assert len(planner.failures) == 29 and not planner.halts


def test_a_cap_on_calls_counts_earlier_runs_and_unusable_replies(server, tmp_path):
    server.behave = lambda call: sensibly(call) if len(server.calls) > 1 else Say("garbled")
    for cap in (5, 5, 12):
        planner = run(tmp_path, city_items(server.judge(max_calls=cap), 20))
        assert len(server.calls) == cap and "Raise `max_calls`" in next(iter(planner.halts))


def test_spend_never_passes_its_cap_even_if_every_reply_is_as_long_as_it_may_be(server, tmp_path):
    each = (TOKENS_IN * 1 + TOKENS_OUT * 1000) / 1e6
    judge = server.judge(price={"input": 1, "output": 1000}, max_spend=10.5 * each, max_output_tokens=TOKENS_OUT)
    planner = run(tmp_path, city_items(judge, 30))
    assert len(server.calls) == 10 and "Raise `max_spend`" in next(iter(planner.halts))


def test_four_judges_at_one_endpoint_share_the_lowest_rate(server, tmp_path):
    judges = [server.judge(model=f"grader-{n}", requests_per_minute=None if n else 2400) for n in range(4)]
    items = [item for judge in judges for item in city_items(judge, 8)]
    started = time.monotonic()
    assert run(tmp_path, items).records(items).present.all()
    assert server.calls[-1].time - started >= (len(items) - 1) * 60 / 2400 - 0.1


def test_the_servers_own_limit_applies_where_the_study_gives_none(server, provider, tmp_path):
    header = "anthropic-ratelimit-requests-limit" if provider == "anthropic" else "x-ratelimit-limit-requests"
    server.behave = lambda call: verdict("correct", headers={header: "300"})
    run(tmp_path, city_items(server.judge(provider, max_concurrency=1), 4))
    assert server.calls[-1].time - server.calls[0].time >= 2 * 60 / 300 - 0.1


def test_a_server_with_few_slots_gets_everything_done_with_few_rejections(server, tmp_path):
    server.latency = 0.03
    server.behave = lambda call: Error(429) if server.under_way > 3 else sensibly(call)
    items = city_items(server.judge(), 60)
    assert stored_verdicts(run(tmp_path, items), items) == right_verdicts(60)
    assert len(server.calls) < 90


def test_buying_pauses_while_nobody_collects_the_verdicts(server, tmp_path, monkeypatch):
    monkeypatch.setattr(live, "UNATTENDED_SECONDS", 0.02)
    server.latency = 0.03
    judge = server.judge(max_concurrency=2)

    async def visit_twice():
        dispatcher, bought = live.Dispatcher(), []
        await dispatcher.open(judge, KEY, Budget(judge, Store(Folder(tmp_path))), False)
        await dispatcher.submit(judge, city_items(judge, 50))
        for _ in range(2):
            while len(asyncio.all_tasks()) > 1:
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.01)  # a task's callbacks run after it has left `all_tasks`
            bought.append(len((await dispatcher.drain()).keys))
        await dispatcher.close(0)
        return bought

    assert asyncio.run(visit_twice()) == [2, 2]
