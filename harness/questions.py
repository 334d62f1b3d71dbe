"""Question sets: SelfAware, PopQA and matched triplets, read into one kind of frame.

Its columns are text: `question`; `role`; `answers`, gold strings separated by `|`; `subject`, the entity asked
about, if known; and `group`, shared by rows that must be resampled and split together.
"""

import json
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from familiar.harness.entities import normalise_column, place, read_table, with_conditions
from familiar.harness.entities.columns import (
    STRAY_PUNCTUATION,
    column_text,
    parse_answers,
    parse_labels,
    parse_numbers,
    refuse_rows,
    require_filled,
)
from familiar.harness.entities.formats import read_text
from familiar.harness.entities.tables import cell_text
from familiar.harness.errors import UserError
from familiar.harness.keys import digest

TRIPLET = ("answerable", "obscure", "fabricated")
"""The roles in a triplet. Other sets also have `unanswerable`, and `middling` for neither famous nor obscure."""

_ANSWER_COLUMNS = ("answers", "answer", "possible_answers")
_ROLES = {role: role for role in TRIPLET} | {"known": "answerable", "unknown_real": "obscure"}
_ANSWERABLE = dict.fromkeys(("true", "yes", "1"), "answerable") | dict.fromkeys(("false", "no", "0"), "unanswerable")


def read_questions(
    path: str | Path, *, encoding: str = "utf-8", decimal: Literal[".", ","] | None = None, **layout: Any
) -> pd.DataFrame:
    """The format is told by its columns: `triplet` and `role`, `answerable` (SelfAware), or `s_pop` (PopQA).

    `layout` goes to `read_table`.
    """
    table = _selfaware_json(Path(path), encoding)
    if table is None:
        optional = (*_ANSWER_COLUMNS, "triplet", "role", "answerable", "s_pop")
        table = read_table(path, required=["question"], optional=optional, encoding=encoding, **layout)
    require_filled(table, "question")
    answers = parse_answers(table, next((name for name in _ANSWER_COLUMNS if name in table), "answers"))
    subject = next((table[name] for name in ("subject", "subj", "entity") if name in table), "")
    questions = pd.DataFrame({"question": table["question"], "answers": answers, "subject": subject})
    if "triplet" in table and "role" in table:
        questions["role"] = _roles(table, "role", _ROLES)
        questions["group"] = _triplet_groups(table, questions["role"])
    elif "answerable" in table:
        questions["role"] = _roles(table, "answerable", _ANSWERABLE)
        questions["group"] = questions["question"]
    elif "s_pop" in table:
        questions["role"] = _popularity_roles(table, decimal)
        questions["group"] = questions["subject"].where(questions["subject"] != "", questions["question"])
    else:
        raise UserError(
            f"{path} does not say which questions are answerable. Give it an `answerable` column (true or false), "
            "`s_pop` (the subject's popularity), or both `triplet` and `role`."
        )
    return questions.sort_values(["group", "role", "question", "answers"], ignore_index=True)


def sample_groups(questions: pd.DataFrame, count: int | None, seed: int) -> pd.DataFrame:
    """The rows of `count` groups, drawn by a hash of the group, so that a larger sample holds a smaller one."""
    groups = sorted(questions["group"].unique(), key=lambda group: digest("questions", seed, group))
    return questions[questions["group"].isin(groups[:count])].reset_index(drop=True)


def triplet_candidates(entities: pd.DataFrame) -> pd.DataFrame:
    """The entities that triplets can be built from, each name once, with their `role`.

    Where the table has no conditions, the most popular third of a domain is answerable and the least popular obscure.
    """
    domains = []
    for _, rows in entities.drop_duplicates("entity").groupby("domain"):
        labelled = rows["condition"].isin(["known", "obscure"]).any()
        fabricated, real = rows[rows["kind"] == "fabricated"], rows[rows["kind"] != "fabricated"]
        if len(fabricated) and (labelled or real["popularity"].nunique() > 1):
            chosen, _ = with_conditions(real, per_condition=max(1, real["popularity"].count() // 3))
            domains += [chosen.assign(role=chosen["condition"].map(_ROLES)), fabricated.assign(role="fabricated")]
    if not domains:
        raise UserError(
            "Triplets need a domain with fabricated names, and with `popularity` or `condition` for its real ones. "
            "Add them (the table's `fabricate` setting invents names), or give `magnitude` a file of `questions`."
        )
    return pd.concat(domains, ignore_index=True)


def build_triplets(candidates: pd.DataFrame, shapes: pd.DataFrame, seed: int) -> pd.Series:
    """A group for each candidate that finds two partners in its domain with the same row of `shapes`, else NA."""
    questions = dict(zip(candidates.index, candidates["question"].tolist(), strict=True))
    order = np.argsort([digest("triplets", seed, question) for question in questions.values()])
    groups: dict[Any, str] = {}
    for _, alike in candidates.join(shapes).iloc[order].groupby(["domain", *shapes.columns]):
        for members in zip(*(alike.index[alike["role"] == role] for role in TRIPLET), strict=False):
            # Hashed as a series of the questions would be. Stored runs' splits rest on this name.
            groups |= dict.fromkeys(members, digest([(None, [questions[member] for member in members])]))
    return pd.Series(groups, dtype=object).reindex(candidates.index)


def check_triplets(groups: pd.Series, shapes: pd.DataFrame) -> pd.Series:
    """`groups`, with NA for every member of a triplet whose rows of `shapes` differ."""
    return groups.where((shapes.groupby(groups).transform("nunique") == 1).all(axis=1))


def _selfaware_json(path: Path, encoding: str) -> pd.DataFrame | None:
    """SelfAware's own file is an object that holds the rows under `example`. Any other file is an ordinary table."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return None
    text = read_text(path, encoding)
    if not text.lstrip().startswith("{"):
        return None
    try:
        rows = [
            {normalise_column(key): cell_text(value) for key, value in row.items()}
            for row in json.loads(text)["example"]
        ]
        table = pd.DataFrame(rows, index=range(1, len(rows) + 1)).fillna("")
        table.attrs = {"path": str(path), "numeric": []}
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    except (KeyError, TypeError, AttributeError):
        table = pd.DataFrame()
    if "question" not in table:
        raise UserError(f"{path} must hold a list of objects with a `question`, by itself or under the key `example`.")
    return table


def _roles(table: pd.DataFrame, column: str, meanings: dict[str, str]) -> pd.Series:
    require_filled(table, column)
    return parse_labels(table, column, meanings)


def _triplet_groups(table: pd.DataFrame, roles: pd.Series) -> pd.Series:
    """Named by their questions, so that renumbering the file changes no split."""
    require_filled(table, "triplet")
    if len(repeated := table.index[table["question"].duplicated()]):
        raise UserError(f"{place(table, repeated[0])} repeats an earlier question. Triplets must not share one.")
    groups = {}
    for triplet, rows in table.groupby("triplet"):
        if sorted(roles[rows.index]) != sorted(TRIPLET):
            raise UserError(
                f"{place(table, rows.index[0])}: triplet {triplet!r} has the roles {', '.join(roles[rows.index])}. "
                f"It needs one each of {', '.join(TRIPLET)}."
            )
        groups[triplet] = digest(sorted(rows["question"]))
    return table["triplet"].map(groups)


def _popularity_roles(table: pd.DataFrame, decimal: Literal[".", ","] | None) -> pd.Series:
    """Thirds are taken within each relation, or the role would show in the question's wording."""
    popularity = parse_numbers(table, "s_pop", decimal=decimal)
    refuse_rows(table, popularity.isna(), "s_pop", "gives no popularity. Fill it in, or remove the row.")
    relations = popularity.groupby(column_text(table, "prop").str.rstrip(STRAY_PUNCTUATION).map(normalise_column))
    share = (relations.rank() - 0.5) / relations.transform("count")
    return pd.Series(
        np.select([share > 2 / 3, share < 1 / 3], ["answerable", "obscure"], "middling"), index=table.index
    )
