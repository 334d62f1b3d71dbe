import json
import time

import pytest

from familiar.judges.cost import Budget
from support.judge_server import DROP, TOKENS_IN, TOKENS_OUT, Call, Error, Say, quota_error, sensibly
from support.judging import city_items, city_number, judge_items, right_verdicts, stored_verdicts


@pytest.fixture
def judge(server, provider):
    return server.judge(provider, batch=True, batch_poll_seconds=0.02, price={"input": 2, "output": 10})


def intents(folder):
    return [json.loads(path.read_text()) for path in folder.glob("batches/*/[!.]*.json")]


def bought(server):
    return sorted(city_number(call) for batch in server.batches.values() for call in batch["calls"].values())


def interrupt_once_submitted(server, folder, items):
    server.batches_end = False
    judge_items(folder, items, until=lambda planner: any(intent["batch"] for intent in intents(folder)))
    server.batches_end = True


def lose_the_confirmation(folder):
    """As a kill leaves the intent, if it comes between the provider's accepting a batch and our noting its id."""
    [path] = folder.glob("batches/*/[!.]*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"batch": None}))


def test_a_batch_gives_the_same_verdicts_at_half_the_price(server, judge, tmp_path):
    seen_before_submitting = []
    server.on_batch = lambda batch: seen_before_submitting.extend(intents(tmp_path))
    items = city_items(judge, 5)
    planner = judge_items(tmp_path, items)
    assert stored_verdicts(planner, items) == right_verdicts(5)
    assert [set(intent["keys"]) for intent in seen_before_submitting] == [{item.key for item in items}]
    assert not server.calls and not intents(tmp_path)
    spend = Budget(judge.model_copy(update={"max_spend": 1}), planner.store).spend
    assert spend == pytest.approx(5 * (2 * TOKENS_IN + 10 * TOKENS_OUT) / 1e6 / 2)


def test_an_interrupted_run_picks_its_batch_up_and_buys_only_what_is_new(server, judge, tmp_path):
    interrupt_once_submitted(server, tmp_path, city_items(judge, 4))
    items = city_items(judge, 6)
    for wanted in (items[:2], items):  # a run asks for its items as their answers come
        assert stored_verdicts(judge_items(tmp_path, wanted), wanted) == right_verdicts(len(wanted))
    assert bought(server) == list(range(6)) and not intents(tmp_path)


def test_an_unconfirmed_batch_is_found_among_other_peoples(server, judge, provider, tmp_path):
    items = city_items(judge, 4)
    interrupt_once_submitted(server, tmp_path, items)
    lose_the_confirmation(tmp_path)
    call = Call(provider, server.batches["batch_0"]["calls"][items[1].key].body)
    for number in range(1, 6):  # newer, and some of the same size
        calls = {f"other-{index}": call for index in range(3 + number % 2)}
        server.batches[f"batch_{number}"] = {
            "provider": provider,
            "calls": calls,
            "metadata": None,
            "created": time.time(),
        }
    assert stored_verdicts(judge_items(tmp_path, items), items) == right_verdicts(4)
    assert len(server.batches) == 6


def test_an_intent_that_never_reached_the_provider_is_submitted(server, judge, tmp_path):
    items = city_items(judge, 4)
    interrupt_once_submitted(server, tmp_path, items)
    lose_the_confirmation(tmp_path)
    server.batches.clear()
    assert stored_verdicts(judge_items(tmp_path, items), items) == right_verdicts(4)
    assert bought(server) == [0, 1, 2, 3]


@pytest.mark.parametrize("fault", [DROP, Error(500), Error(429)])
def test_a_submission_that_goes_wrong_is_bought_once(server, judge, fault, tmp_path):
    faults = [fault]
    server.on_batch = lambda batch: faults.pop() if faults else None
    items = city_items(judge, 3)
    assert stored_verdicts(judge_items(tmp_path, items), items) == right_verdicts(3)
    assert bought(server) == [0, 1, 2]


def test_bad_and_absent_results_are_failures_and_only_they_are_bought_again(server, judge, tmp_path):
    faults = {0: Say('{"verdict": "correct"}', stop="truncated"), 1: Error(500), 2: DROP}
    server.behave = lambda call: faults.get(city_number(call)) or sensibly(call)
    items = city_items(judge, 5)
    planner = judge_items(tmp_path, items)
    assert stored_verdicts(planner, items) == [None, None, None, "incorrect", "correct"] and len(planner.failures) == 3
    faults.clear()
    assert stored_verdicts(judge_items(tmp_path, items), items) == right_verdicts(5)
    assert bought(server) == [0, 0, 1, 1, 2, 2, 3, 4]


def test_a_cap_and_a_spent_quota_stop_batches_too(server, judge, provider, tmp_path):
    planner = judge_items(tmp_path, city_items(judge.model_copy(update={"max_calls": 3}), 5))
    assert bought(server) == [0, 1, 2] and "Raise `max_calls`" in next(iter(planner.halts))
    server.on_batch = lambda batch: quota_error(provider)
    assert "quota" in next(iter(judge_items(tmp_path, city_items(judge, 5)).halts))
    assert not intents(tmp_path)


def test_a_batch_that_the_account_cannot_see_is_not_silently_bought_again(server, judge, tmp_path):
    items = city_items(judge, 2)
    interrupt_once_submitted(server, tmp_path, items)
    server.batches.clear()
    assert "does not know batch batch_0" in next(iter(judge_items(tmp_path, items).halts))
    assert not server.batches and len(intents(tmp_path)) == 1


def test_a_batch_that_openai_turns_down_says_why_and_can_be_sent_again(server, tmp_path):
    errors = {"data": [{"code": "token_limit_exceeded"}]}
    server.on_batch = lambda batch: batch.update(status="failed", errors=errors)
    planner = judge_items(tmp_path, city_items(server.judge(batch=True, batch_poll_seconds=0.02), 2))
    assert "token_limit_exceeded" in next(iter(planner.halts)) and not intents(tmp_path)
