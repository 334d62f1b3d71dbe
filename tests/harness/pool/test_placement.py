import pytest

from familiar.harness.cluster import Resources
from familiar.harness.cluster.nodes import Node
from familiar.harness.pool.placement import Placement
from support.engines import fake_pin

GIB = 2**30


def node(name, gpus=0, gpu_gib=None, cpus=16, memory_gib=64):
    return Node(name, cpus, gpus, memory_gib * GIB, gpu_gib and gpu_gib * GIB, unclaimed_gpus=gpus)


def fill(model, nodes, on_gpus=True, **limits):
    placement, seats = Placement(Resources(address=None, **limits), on_gpus), []
    while seat := placement.find(model, nodes, seats):
        seats.append(seat)
    return seats


@pytest.mark.parametrize(("gpu_gib", "spans"), [(80, [1, 1, 1, 1]), (24, [2, 2]), (12, [3])])
def test_a_copy_spans_as_few_gpus_as_hold_it(gpu_gib, spans):
    assert [seat.gpus for seat in fill(fake_pin(parameters=14 * 10**9), [node("a", 4, gpu_gib)])] == spans


def test_the_runs_limits_and_other_jobs_claims_are_kept():
    nodes = [node("a", 4, 80), node("b", 4, 80)]
    assert len(fill(fake_pin(), nodes, gpus=5)) == 5
    assert len(fill(fake_pin(), nodes, workers=3)) == 3
    assert len(fill(fake_pin(gpus=2), nodes, gpus=5)) == 2
    nodes[0].unclaimed_gpus = 0
    assert {seat.node.id for seat in fill(fake_pin(), nodes)} == {"b"}


def test_a_further_copy_leaves_a_waiting_model_its_nodes_and_takes_the_others():
    placement, wide, small = Placement(Resources(address=None), True), node("wide", 4, 80), node("small", 1, 80)
    waiting = [fake_pin("waiting", gpus=4)]
    seat = placement.find(fake_pin(), [wide, small], [], yielding_to=waiting)
    assert seat.node is small
    assert placement.find(fake_pin(), [wide, small], [seat], yielding_to=waiting) is None
    assert placement.find(fake_pin(), [wide, small], [seat]).node is wide


def test_cpu_copies_divide_the_cores_and_fit_in_memory():
    assert [seat.cores for seat in fill(fake_pin(), [node("a")], on_gpus=False)] == [8, 8]
    assert [seat.cores for seat in fill(fake_pin(), [node("a", cpus=2)], on_gpus=False, workers=4)] == [0.5] * 4
    assert [seat.cores for seat in fill(fake_pin(parameters=20 * 10**9), [node("a")], on_gpus=False)] == [16]


def test_an_impossible_request_is_explained():
    placement, nodes = Placement(Resources(address=None), True), [node("a", 2, 24)]
    model = fake_pin("big", 70 * 10**9)
    assert placement.why_not(model, nodes) == (
        "big needs about 144 GiB in bfloat16, which takes 7 GPUs on one node, and the best node has 2."
    )
    assert placement.gpus_to_launch(model, nodes, [{"GPU": 4}]) == 0
    assert placement.gpus_to_launch(model, nodes, [{"GPU": 4}, {"GPU": 8}]) == 7
