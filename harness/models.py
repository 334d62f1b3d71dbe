"""From the model that a study names to the pin that fixes it. No weights are loaded here."""

import dataclasses
import datetime
import os
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import Field, ValidationInfo, model_validator

from familiar.harness.checkpoints import download, pin_checkpoint
from familiar.harness.errors import UserError
from familiar.harness.pins import Checkpoint, ModelPin
from familiar.harness.settings import Settings, beside_file


class ModelSource(Settings):
    """A bare hub id or folder stands for `{id: ...}`."""

    id: str = Field(min_length=1)
    """A hub id, or a folder relative to the study file."""
    name: str = Field(pattern=r"^[^./\\][^\\]*$")
    """What tables and figures call it. By default, the last part of its adapter's id or its own."""
    revision: str | None = None
    """A hub branch, tag or commit. A run folder keeps the commit that it first resolved to."""
    adapter: str | None = None
    """A PEFT adapter: a hub id or a folder."""
    family: str | None = None
    """The architecture's name by default."""
    size: float | None = Field(None, gt=0)
    """Billions of parameters; counted by default."""
    gpus: int | None = Field(None, ge=1)
    """How many GPUs one copy spans; by default, as few as hold it."""
    trust_remote_code: bool = False

    @model_validator(mode="before")
    @classmethod
    def _resolve(cls, data: Any, info: ValidationInfo) -> Any:
        data = {"id": data} if isinstance(data, str | os.PathLike) else data
        if not isinstance(data, Mapping):
            return data
        places = {key: _locate(os.fspath(data[key]), info) for key in ("id", "adapter") if _is_place(data.get(key))}
        name = data.get("name") or os.path.basename(places.get("adapter") or places.get("id", "model"))
        if ".." in str(name).split("/"):
            raise ValueError(f"the name {name!r} cannot be used for a folder of results.")
        return {**data, **places, "name": name}


def _is_place(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and bool(value)


def _locate(source: str, info: ValidationInfo) -> str:
    path = beside_file(source, info)
    return path if source.startswith((".", "/", "~")) or os.path.isdir(path) else source


@dataclasses.dataclass
class Pinboard:
    """Every pin that a run folder has used, so that a resume means the same models, even with the hub unreachable."""

    commits: dict[str, str] = dataclasses.field(default_factory=dict)
    """By `id@revision`."""
    models: list[ModelPin] = dataclasses.field(default_factory=list)

    def pin(self, source: ModelSource, dtype: str, best_dtype: Callable[[], str]) -> ModelPin:
        """With `dtype` auto, a model keeps the dtype that it last had here; a new one gets `best_dtype()`."""
        weights = self._checkpoint(source.id, source.revision, "config.json")
        adapter = self._checkpoint(source.adapter, None, "adapter_config.json") if source.adapter else None
        revisions = (weights.revision, adapter and adapter.revision)
        alike = [
            old for old in self.models if (old.weights.revision, old.adapter and old.adapter.revision) == revisions
        ]
        if alike:
            plain = alike[0]
            self.models.remove(plain)
        else:
            plain = _inspect(source, weights, best_dtype() if dtype == "auto" else dtype)
        plain = dataclasses.replace(plain, adapter=adapter, dtype=plain.dtype if dtype == "auto" else dtype)
        self.models.append(plain)
        return _as_stated(dataclasses.replace(plain, weights=weights), source)

    def _checkpoint(self, source: str, revision: str | None, marker: str) -> Checkpoint:
        asked = f"{source}@{revision or 'main'}"
        if asked in self.commits:
            return Checkpoint(source, self.commits[asked])
        checkpoint = pin_checkpoint(source, revision, marker)
        if not checkpoint.local:
            self.commits[asked] = checkpoint.revision
        return checkpoint


def stand_in(source: ModelSource, dtype: str) -> ModelPin:
    """A pin of typical shape for a model that cannot be reached. It lets `plan` count items, and is never run."""
    size = source.size or 8.0
    weights = Checkpoint(source.id, f"unreachable {source.name}")
    pin = ModelPin(source.name, weights, dtype, 32, 4096, 32, int(size * 1e9), "unknown", size)
    return _as_stated(pin, source)


def _as_stated(pin: ModelPin, source: ModelSource) -> ModelPin:
    return dataclasses.replace(
        pin,
        name=source.name,
        family=source.family or pin.family,
        size=source.size or pin.size,
        gpus=source.gpus,
        trust_remote_code=source.trust_remote_code,
    )


def _inspect(source: ModelSource, weights: Checkpoint, dtype: str) -> ModelPin:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    trust = source.trust_remote_code
    folder = download(weights, weights=False)
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=trust)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust)
        with torch.device("meta"):
            parameters = AutoModelForCausalLM.from_config(config, trust_remote_code=trust).num_parameters()
    except (OSError, ValueError, KeyError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"{source.id} cannot be opened as a causal language model: {cause}") from error
    text = config.get_text_config()
    sharing_layers = getattr(text, "num_kv_shared_layers", 0)
    template = getattr(tokenizer, "chat_template", None)
    return ModelPin(
        name=source.name,
        weights=weights,
        dtype=dtype,
        layers=text.num_hidden_layers,
        width=text.hidden_size,
        heads=text.num_attention_heads,
        parameters=parameters,
        family=config.model_type,
        size=parameters / 1e9,
        date=datetime.date.today().isoformat() if "strftime_now" in str(template) else None,
        chat=bool(template),
        last_key_layer=text.num_hidden_layers - sharing_layers if sharing_layers else None,
    )
