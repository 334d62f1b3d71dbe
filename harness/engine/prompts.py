"""From a Prompt to token ids. Capture, generation and planning all use this one renderer."""

from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from jinja2 import TemplateError

from familiar.harness.errors import UserError
from familiar.harness.rows import Prompt

_MARK = "\ue000"  # a private-use character, which stands in for a message to show where the template puts it

Span = tuple[int, int]


class Rendered(NamedTuple):
    text: str
    ids: tuple[int, ...]
    entity: int | None
    """Position of the name's last token. None if no token ends inside the name, as when it fuses with what follows."""
    entity_tokens: int


def describe(prompt: Prompt) -> str:
    """The prompt as an error message quotes it."""
    return repr(prompt.text if len(prompt.text) <= 200 else f"{prompt.text[:120]} … {prompt.text[-60:]}")


def _stopped_clock(date: datetime) -> str:
    """A macro that stands in for `strftime_now`. A template can be passed data, but no function."""
    directives = [f"%{letter}" for letter in "aAwudebBmyYHIpMSjUWFDTcxXzZ"] + ["%-d", "%-m"]
    filters = "".join(f" | replace({directive!r}, {date.strftime(directive)!r})" for directive in directives)
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}\n"


class Renderer:
    """Applies the chat template and the tokenizer. `date`, in ISO form, is what a template prints as today."""

    def __init__(self, tokenizer: Any, date: str | None = None) -> None:
        self.tokenizer = tokenizer
        self._template: str | None = tokenizer.get_chat_template() if tokenizer.chat_template else None
        if date and self._template and "strftime_now" in self._template:
            self._template = _stopped_clock(datetime.fromisoformat(date)) + self._template
        self._openings: dict[tuple[str | None, bool], int] = {}
        self.special = {id_: token.content for id_, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._adds_bos = tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id

    def render(self, prompts: Iterable[Prompt]) -> list[Rendered]:
        prompts = list(prompts)
        distinct = list(dict.fromkeys(prompts))
        texts = [self._write(prompt) for prompt in distinct]
        encodings = self._encode([text for text, _ in texts]) if texts else []
        rendered = {
            prompt: self._locate(prompt, text, start, *encoding)
            for prompt, (text, start), encoding in zip(distinct, texts, encodings, strict=True)
        }
        return [rendered[prompt] for prompt in prompts]

    def continuation(self, rendered: Rendered, text: str) -> int:
        """The first token of `text` where it follows the prompt."""
        (before, _), (after, _), (alone, _) = self._encode([rendered.text, rendered.text + text, text])
        if not alone:
            raise UserError(f"Cannot read the logit of {text!r}: it has no tokens.")
        return after[len(before)] if after[:-1][: len(before)] == before else alone[0]

    @cached_property
    def end_of_turn(self) -> int | None:
        """The special token with which the chat template closes a reply. Some checkpoints do not list it as a stop."""
        if self._template is None:
            return None
        turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": _MARK}]
        text = self.tokenizer.apply_chat_template(turns, chat_template=self._template, tokenize=False)
        closing = text.partition(_MARK)[2]
        return next((id_ for id_, token in self.special.items() if closing.lstrip().startswith(token)), None)

    def _is_chat(self, prompt: Prompt) -> bool:
        return prompt.chat and self._template is not None

    def _write(self, prompt: Prompt) -> tuple[str, int]:
        """The text that the model reads, and the offset of `prompt.text` in it."""
        if not self._is_chat(prompt):
            opening = f"{prompt.system}\n\n" if prompt.system else ""
            return opening + prompt.text + prompt.prefill, len(opening)
        setting = (prompt.system, prompt.thinking)
        if setting not in self._openings:
            self._openings[setting] = self._chat(_MARK, *setting).rfind(_MARK)
        text = self._chat(prompt.text, *setting)
        start = text.find(prompt.text.strip(), self._openings[setting])  # many templates trim the message
        if start < 0:
            raise UserError(f"The model's chat template rewrites or drops the message {describe(prompt)}.")
        return text + prompt.prefill, start - (len(prompt.text) - len(prompt.text.lstrip()))

    def _chat(self, message: str, system: str | None, thinking: bool) -> str:
        turns = [{"role": "system", "content": system}] if system is not None else []
        turns.append({"role": "user", "content": message})
        try:
            return self.tokenizer.apply_chat_template(
                turns,
                chat_template=self._template,
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=thinking,
            )
        except TemplateError as error:
            remedy = " Put the system message into the prompt itself." if system is not None else ""
            raise UserError(f"The model's chat template refuses the prompt: {error}.{remedy}") from error

    def _encode(self, texts: list[str], **options: bool) -> list[tuple[list[int], list[Span]]]:
        encoded = self.tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False, **options)
        if "offset_mapping" not in encoded:
            raise UserError("The model's tokenizer gives no character offsets. It needs a tokenizer.json.")
        return list(zip(encoded["input_ids"], encoded["offset_mapping"], strict=True))

    def _encode_literally(self, text: str, literal: Span) -> tuple[list[int], list[Span]]:
        """Encode with the span `literal` as ordinary text, even where it spells a special token."""
        ids: list[int] = []
        offsets: list[Span] = []
        for start, end, split in ((0, literal[0], False), (*literal, True), (literal[1], len(text), False)):
            [(piece, spans)] = self._encode([text[start:end]], split_special_tokens=split)
            ids += piece
            offsets += [(start + left, start + right) for left, right in spans]
        return ids, offsets

    def _locate(self, prompt: Prompt, text: str, start: int, ids: list[int], offsets: list[Span]) -> Rendered:
        message = (start + len(prompt.text) - len(prompt.text.lstrip()), start + len(prompt.text.rstrip()))
        name = (start + prompt.entity[0], start + prompt.entity[1]) if prompt.entity else message
        # Without a chat template, users write their own special tokens around the name.
        literal = message if self._is_chat(prompt) else name if prompt.entity else (0, 0)
        written = text[slice(*literal)]
        if any(token in written for token in self.special.values()):
            ids, offsets = self._encode_literally(text, literal)

        bos = self.tokenizer.bos_token_id
        if self._needs_bos(prompt) and ids[:1] != [bos]:
            ids, offsets = [bos, *ids], [(0, 0), *offsets]
        if not ids:
            raise UserError("A prompt is empty.")
        first, last = max(name[0], message[0]), min(name[1], message[1])
        touching = [index for index, (left, right) in enumerate(offsets) if left < last and right > max(left, first)]
        inside = [i for i in touching if offsets[i][1] <= last and not text[offsets[i][0] : first].strip()]
        return Rendered(text, tuple(ids), inside[-1] if inside else None, len(touching))

    def _needs_bos(self, prompt: Prompt) -> bool:
        if self._adds_bos or self._is_chat(prompt) or self.tokenizer.bos_token is None:
            return self._adds_bos
        # Gemma 4 leaves the BOS to its chat template, and a raw prompt without one makes it loop.
        return "bos_token" in (self._template or "")
