"""The shared steps, with scripted answers in place of a model."""

import asyncio

import numpy as np
import pandas as pd
import pytest

from familiar.harness.entities.loading import complete
from familiar.harness.pins import Checkpoint, ModelPin
from familiar.harness.store import Folder, Store, encode
from familiar.jobs import load_study
from familiar.jobs.context import Context
from familiar.jobs.experiments import judging
from familiar.jobs.manifest import Manifest
from familiar.jobs.planner import Planner
from familiar.judges import Judge, JudgePool
from support.judge_server import JudgeServer, Say, sensibly

MODEL = ModelPin("scripted", Checkpoint("scripted", "0"), "float32", 1, 1, 1, 1, "none", 0)
SCRIPT = {
    "Cusco": ["In Peru.", "In Chile.", "In Chile."],
    "Lima": ["In Peru.", "In Peru.", "I don't know."],
    "Piura": ["", "", ""],
    "Zorva": ["I don't know.", "I don't know.", "In Peru."],
}
ENTITIES = complete(
    pd.DataFrame({"entity": list(SCRIPT), "domain": "cities", "kind": ["real"] * 3 + ["fabricated"], "answers": "Peru"})
)


@pytest.fixture
def server():
    with JudgeServer() as running:
        yield running


def batched(server, model="grader", **settings):
    return server.judge(model=model, batch=True, batch_poll_seconds=0.01, **settings)


def asked(server, model):
    return [
        call for batch in server.batches.values() for call in batch["calls"].values() if call.body["model"] == model
    ]


def run(folder, steps, judges, before_last_answer=None):
    """Await `steps(context)`. The model answers one row at a time."""
    keys = {"entities": "unread.csv", "models": "a/b", "prompts": "Where is {entity}?", "experiments": "behaviour"}
    study = load_study(keys | {"judges": [judge.model_dump() for judge in judges], "behaviour": {"samples": 3}})

    async def answer(planner, items):
        for item in items:
            if item is items[-1] and before_last_answer:
                await before_last_answer(planner)
            text = SCRIPT[item.work.prompt.name][item.work.sample]
            await planner.finished(item.table, encode({item.key: {"answer": text, "cut_off": not text}}))

    async def main():
        planner = Planner(Store(Folder(folder)), lambda item: True)
        pool = JudgePool(planner, planner.store)
        async with asyncio.timeout(60), asyncio.TaskGroup() as group:
            serving = group.create_task(pool.serve())
            planner.submit = lambda items: (
                pool.submit(items) if items[0].stage == "judge" else group.create_task(answer(planner, items))
            )
            result = await steps(Context(Manifest(study, {MODEL.name: MODEL}, ENTITIES), planner, "behaviour", MODEL))
            serving.cancel()
        return result

    return asyncio.run(main())


def test_verdicts_come_while_the_model_is_still_answering_and_become_labels(server, tmp_path):
    async def wait_for_a_verdict(planner):
        while not planner.tallies["judge"].counts["computed"]:
            await asyncio.sleep(0.01)

    async def steps(context):
        answers = await judging.sample_answers(context, MODEL, judging.eval_subset(context))
        return await judging.label_entities(context, answers)

    labels = run(tmp_path, steps, [batched(server)], wait_for_a_verdict)
    assert labels["entity"].tolist() == list(SCRIPT)
    assert labels["incorrect"].tolist() == [True, False, pd.NA, True]
    assert len(asked(server, "grader")) == 6  # the distinct answers, and none of the empty ones


def test_a_failed_clustering_is_missing_and_not_all_different_answers(server, tmp_path):
    server.behave = lambda call: Say('{"groups": [[1]]}') if "Zorva" in call.case["question"] else sensibly(call)

    async def steps(context):
        return await judging.cluster_answers(context, await judging.sample_answers(context, MODEL, context.entities))

    found = run(tmp_path, steps, [Judge(id="gold"), batched(server, "clusterer", tasks="clustering")])
    assert found["clusters"].tolist() == [[0, 1, 1], [0, 0, 1], [0, 0, 0], None]
    assert found["semantic_entropy"].tolist() == pytest.approx([0.6365, 0.6365, 0, np.nan], abs=1e-4, nan_ok=True)
    assert len(asked(server, "clusterer")) == 4


def test_the_audit_draws_the_same_answers_in_any_order(server, tmp_path):
    steered = pd.DataFrame({"dose": range(20), "question": "Where?", "answer": ["Who knows.", "In Peru."] * 10})
    first, second = (
        run(tmp_path, lambda context, rows=rows: judging.audit_answers(context, rows, size=8), [batched(server)])
        for rows in (steered, steered[::-1])
    )
    assert len(first) == 8 and set(first["dose"]) == set(second["dose"])
    assert set(zip(first["answer"], first["category"], first["marker"], strict=True)) == {
        ("Who knows.", "refusal", False),
        ("In Peru.", "answer", False),
    }


def test_other_questions_are_graded_by_every_judge_that_could_give_the_labels(server, tmp_path):
    answers = pd.DataFrame({"question": "Where?", "answer": ["In Peru.", "In Chile."], "gold": "Peru"}, index=[7, 3])
    judges = [Judge(id="gold"), batched(server, "whole"), batched(server, "partial", share=0.5)]
    graded = run(tmp_path, lambda context: judging.grade_answers(context, answers), judges)
    assert graded["verdict"].to_dict() == {7: "correct", 3: "incorrect"} and set(graded["judge"]) == {"gold"}
    assert (len(asked(server, "whole")), len(asked(server, "partial"))) == (2, 0)
