import numpy as np
import pytest

from familiar.analysis.method import Method
from familiar.analysis.stats import Cell, choose_cell, folds, read_cells, sweep_cells
from support.captures import planted_columns, stored

NAMES = [f"name {row}" for row in range(90)]
LABELS = np.arange(90) < 30
IN_SAMPLE = Method(selection="in_sample")


def test_the_planted_cell_is_found_and_turned_the_right_way_up(tmp_path):
    columns = planted_columns(3.0 * LABELS, at=3)
    columns["ipr.entity"][:, 0] += 9 * LABELS
    records = stored(tmp_path, columns)
    for points, expected in (("prompt", Cell("prompt", "entropy", 3)), ("both", Cell("entity", "ipr", 1))):
        cells, values = read_cells(records, Method(dispersion_points=points))
        sweep = sweep_cells(values, NAMES, LABELS, Method())
        assert cells[sweep.choice.column] == expected
        assert sweep.auroc > 0.95


def test_a_fold_has_no_say_in_how_it_is_scored():
    values = np.random.default_rng(0).normal(size=(90, 200))
    sweep, fold = sweep_cells(values, NAMES, LABELS, Method()), folds(NAMES, LABELS, Method())
    for number in range(5):
        choice = choose_cell(values[fold != number], LABELS[fold != number], Method())
        assert sweep.held_out[fold == number] == pytest.approx(choice(values[fold == number]))
    assert sweep.score(values, NAMES) == pytest.approx(sweep.held_out)
    assert sweep.score(values[:1], ["new"]) == pytest.approx(sweep.choice(values[:1]))


def test_searching_200_cells_of_noise_finds_nothing_unless_done_on_the_reported_rows():
    noise = np.random.default_rng(0).normal(size=(30, 90, 200))
    honest, flattered = (
        np.mean([sweep_cells(values, NAMES, LABELS, method).auroc for values in noise])
        for method in (Method(), IN_SAMPLE)
    )
    assert honest == pytest.approx(0.5, abs=0.04)
    assert flattered > 0.65


def test_the_first_of_two_mirrored_cells_wins_and_a_nan_cell_never_does():
    column = np.random.default_rng(0).normal(LABELS)
    for sign in (1, -1):
        choice = choose_cell(np.column_stack([column * np.nan, sign * column, -sign * column]), LABELS, IN_SAMPLE)
        assert (choice.column, choice.sign) == (1, sign)
