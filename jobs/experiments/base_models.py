"""What experiments need for base models: pairing them with their post-trained versions, and reading their answers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from familiar.harness.errors import UserError
from familiar.harness.pins import ModelPin
from familiar.harness.rows import Prompt
from familiar.harness.settings import nearest
from familiar.harness.store import Records

if TYPE_CHECKING:
    from familiar.jobs.context import Context


def check_models(context: "Context", pairs: Mapping[str, str], **others: Iterable[str]) -> None:
    """Refuse a name that the experiment does not run on. `others` are further settings that hold model names."""
    known = context.study.scope(context.experiment).models or [model.name for model in context.study.models]
    for setting, names in {"pairs": [*pairs, *pairs.values()], **others}.items():
        for name in names:
            if name not in known:
                place = f"{context.experiment}.{setting}"
                raise UserError(f"{place}: {name!r} is not one of the experiment's models. {nearest(name, known)}")
    if same := [base for base, tuned in pairs.items() if base == tuned]:
        raise UserError(f"{context.experiment}.pairs: {same[0]!r} is paired with itself.")


def replies(model: ModelPin, prompts: Sequence[Prompt], generated: Records) -> list[str]:
    """Each answer's text. Outside a chat it is the first line, since the model runs on into questions of its own."""
    answers = zip(prompts, generated.column("answer"), strict=True)
    return [text if prompt.chat and model.chat else text.partition("\n")[0] for prompt, text in answers]
