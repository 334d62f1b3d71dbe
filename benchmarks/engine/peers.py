"""The same work in transformers and in nnsight, written as well as each allows.

The peers get the engine's token ids and use its reductions, so that only the way of running the model differs.
Each takes one batch of rows, and returns their records and the seconds taken.
"""

import contextlib
import itertools
import warnings
from collections import defaultdict
from functools import cached_property, partial
from typing import Any

import torch
import transformers
from torch import Tensor

from benchmarks.engine.subject import Subject, timed
from familiar.harness.engine.anatomy import Anatomy, view_of
from familiar.harness.engine.readouts import statistics
from familiar.harness.engine.readouts.spectra import spectra, tracked_layers
from familiar.harness.rows import Capture, Generate, Record, Trace

Result = tuple[list[Record], float]


class Transformers:
    """Padded batches and plain hooks. With batches of one it is the one-prompt loop."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.engine, self.device = subject, subject.engine, subject.model.device
        self.anatomy = Anatomy(view_of(subject.model, subject.model.config._attn_implementation))

    def __call__(self, rows: list[Any]) -> Result:
        work = {Capture: self.capture, Generate: self.generate, Trace: self.trace}[type(rows[0])]
        with torch.inference_mode():
            return timed(lambda: work(rows))

    def capture(self, rows: list[Capture]) -> list[Record]:
        """Padding on the right needs no mask, and logits are computed only at the prompt point."""
        rendered = self.engine.renderer.render(row.prompt for row in rows)
        points = torch.tensor([(len(each.ids) - 1, each.entity) for each in rendered], device=self.device)
        ids = self.pad([each.ids for each in rendered], "right")
        residuals, inner = self.states(ids, (torch.arange(len(rows), device=self.device)[:, None], points))
        reduced = [(*statistics.dispersion(values), statistics.magnitude(values)) for values in inner]
        ipr, entropy, magnitude = (torch.stack(layers, dim=2).cpu() for layers in zip(*reduced, strict=True))
        first = statistics.softmax_entropy(self.anatomy.unembed(residuals[-1][:, 0])).tolist()
        states = torch.stack(residuals, dim=2).cpu()
        return [
            {"first_token_entropy": first[row]}
            | {
                name.format(point): values[row, place]
                for place, point in enumerate(("prompt", "entity"))
                for name, values in [("ipr.{}", ipr), ("entropy.{}", entropy), ("magnitude.{}", magnitude)]
            }
            | {
                f"residual.{point}.{layer}": state
                for point, layers in zip(("prompt", "entity"), states[row], strict=True)
                for layer, state in enumerate(layers)
            }
            for row in range(len(rows))
        ]

    def states(self, ids: Tensor, where: Any, anatomy: Anatomy | None = None, **options: Any) -> tuple[Any, ...]:
        """The residuals and the down projections' inputs at `where`, by layer, and any attention weights."""
        anatomy, residuals, inner = anatomy or self.anatomy, [], []
        with contextlib.ExitStack() as hooks:
            first = anatomy.blocks[0].module
            hooks.enter_context(first.register_forward_pre_hook(lambda _, args: residuals.append(args[0][where])))
            for block in anatomy.blocks:
                hooks.enter_context(block.module.register_forward_hook(lambda _, a, out: residuals.append(out[where])))
                hooks.enter_context(block.down_input.register_forward_pre_hook(lambda _, a: inner.append(a[0][where])))
            output = anatomy.decoder(input_ids=ids, use_cache=False, **options)
        return (residuals, inner, output.attentions) if options else (residuals, inner)

    def generate(self, rows: list[Generate]) -> list[Record]:
        prompts = self.prompt_ids(rows)
        ids, caps = self.pad(prompts, "left"), [row.decoding.max_new_tokens for row in rows]
        options = {"attention_mask": self.pad([[1] * len(each) for each in prompts], "left")}
        options["generation_config"] = self.generation_config(rows)
        if len(set(caps)) > 1:
            ends = ids.shape[1] + torch.tensor(caps, device=self.device)
            options["stopping_criteria"] = [lambda so_far, scores, **_: so_far.shape[1] >= ends]
        answers = self.steered_generate(ids, options, self.doses(rows))[:, ids.shape[1] :].tolist()
        return [self.answer(tokens[:cap]) for tokens, cap in zip(answers, caps, strict=True)]

    def steered_generate(self, ids: Tensor, options: dict[str, Any], doses: dict[int, Tensor]) -> Tensor:
        with self.steering(doses):
            return self.anatomy.model.generate(ids, **options)

    def trace(self, rows: list[Trace]) -> list[Record]:
        [row], [prompt] = rows, self.prompt_ids(rows)
        ids, start = self.pad([[*prompt, *row.answer]], "right"), len(prompt)
        residuals, inner, attention = self.states(ids, (0, slice(start, None)), self.eager, output_attentions=True)
        states = torch.stack(residuals[1:]).float()
        attended = torch.stack([weights[0, :, -1, start:].float().mean(dim=0) for weights in attention])
        core = states.take_along_dim(attended.topk(-(-2 * len(row.answer) // 5)).indices[..., None], dim=1).mean(dim=1)
        joined = torch.cat([residuals[layer] for layer in tracked_layers(len(states))], dim=1).double()
        features = {
            "magnitude.first": torch.stack([statistics.magnitude(values[0]) for values in inner]),
            "breadth": (states - states.mean(dim=1, keepdim=True)).norm(dim=2).mean(),
            "drift": core.diff(dim=0).norm(dim=1).mean(),
            "spectra": spectra((joined @ joined.T)[None], joined.shape[1])[0],
            "last_state": residuals[-1][-1],
        }
        return [{name: value.cpu() for name, value in features.items()}]

    @cached_property
    def eager(self) -> Anatomy:
        return Anatomy(view_of(self.subject.model, "eager"))

    def prompt_ids(self, rows: list[Any]) -> list[list[int]]:
        return [list(each.ids) for each in self.engine.renderer.render(row.prompt for row in rows)]

    def pad(self, rows: list[Any], side: str) -> Tensor:
        tensors = [torch.tensor(row) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_side=side).to(self.device)

    def generation_config(self, rows: list[Generate]) -> Any:
        temperature, stops = rows[0].decoding.temperature, list(self.engine.stop_tokens)
        return transformers.GenerationConfig(
            do_sample=temperature > 0,
            max_new_tokens=max(row.decoding.max_new_tokens for row in rows),
            repetition_penalty=1.0,
            eos_token_id=stops,
            pad_token_id=stops[0],
            **({"temperature": temperature, "top_k": 0, "top_p": 1.0} if temperature else {}),
        )

    def answer(self, tokens: list[int]) -> Record:
        tokens = list(itertools.takewhile(lambda token: token not in self.engine.stop_tokens, tokens))
        return {"tokens": tokens, "answer": self.subject.tokenizer.decode(tokens, skip_special_tokens=True)}

    def doses(self, rows: list[Generate]) -> dict[int, Tensor]:
        """By layer, each row's dose times its direction, [rows, 1, width], so that a batch can mix settings."""
        doses: dict[int, Tensor] = defaultdict(lambda: torch.zeros(len(rows), 1, self.anatomy.width))
        for place, row in enumerate(rows):
            for each in row.interventions:
                doses[each.layer][place] = each.scale * torch.from_numpy(each.vector.values)
        return {layer: doses[layer].to(self.device) for layer in sorted(doses)}

    def steering(self, doses: dict[int, Tensor]) -> contextlib.ExitStack:
        hooks = contextlib.ExitStack()
        for layer, dose in doses.items():
            hook = partial(lambda dose, _, args, output: steer(output, dose), dose)
            hooks.enter_context(self.anatomy.blocks[layer - 1].module.register_forward_hook(hook))
        return hooks


def steer(states: Tensor, dose: Tensor) -> Tensor:
    return (states.float() + dose * states.float().norm(dim=-1, keepdim=True)).to(states.dtype)


class ContinuousBatching(Transformers):
    """transformers' paged engine. Its hooks cannot tell rows apart, so a batch must hold one setting."""

    def __call__(self, rows: list[Any]) -> Result:
        prompts = self.prompt_ids(rows)
        page = 256 if self.subject.on_gpu else 16  # its GPU kernels want the default; small pages share short prefixes
        pages = sum(
            (len(ids) + row.decoding.max_new_tokens) // page + 2 for ids, row in zip(prompts, rows, strict=True)
        )
        sizes = {} if self.subject.on_gpu else {"num_blocks": 2 * pages, "max_batch_tokens": 256}
        config = transformers.ContinuousBatchingConfig(page_size=page, **sizes)
        start = self.anatomy.model.continuous_batching_context_manager

        def serve(manager: Any) -> list[Record]:
            for place, (ids, row) in enumerate(zip(prompts, rows, strict=True)):
                manager.add_request(ids, str(place), max_new_tokens=row.decoding.max_new_tokens)
            answers: dict[str, Record] = {}
            while len(answers) < len(rows):
                result = manager.get_result(timeout=1)
                if (result and result.error) or not (result or manager.is_running()):
                    raise RuntimeError(f"continuous batching failed: {result and result.error}")
                if result and result.is_finished():
                    answers[result.request_id] = self.answer(result.generated_tokens)
            return [answers[str(place)] for place in range(len(rows))]

        # Its start-up and warm-up are left out of the time.
        with (
            self.steering(self.doses(rows[:1])),
            start(self.generation_config(rows), continuous_batching_config=config) as manager,
        ):
            return timed(lambda: serve(manager))


class Nnsight(Transformers):
    """The batches of `Transformers`, read and steered through nnsight's traces."""

    def __init__(self, subject: Subject) -> None:
        import nnsight

        super().__init__(subject)
        warnings.filterwarnings("ignore", ".*was never reached")  # of the step after an answer's last
        self.save = nnsight.save
        self.traced = nnsight.NNsight(self.anatomy.model)
        paths = {module: name for name, module in self.anatomy.model.named_modules()}
        self.blocks = [self.traced.get(paths[block.module]) for block in self.anatomy.blocks]
        self.downs = [self.traced.get(paths[block.down_input]) for block in self.anatomy.blocks]

    def states(self, ids: Tensor, where: Any, anatomy: Anatomy | None = None, **options: Any) -> tuple[Any, ...]:
        with self.traced.trace(input_ids=ids, use_cache=False) as tracer:
            residuals, inner = self.save([self.blocks[0].input[where]]), self.save([])
            for block, down in zip(self.blocks, self.downs, strict=True):
                inner.append(down.input[where])
                residuals.append(block.output[where])
            tracer.stop()
        return residuals, inner

    def steered_generate(self, ids: Tensor, options: dict[str, Any], doses: dict[int, Tensor]) -> Tensor:
        outputs = []  # the number of steps is not known beforehand, so nothing can be saved after the loop

        def generate(ids: Tensor) -> None:
            outputs.append(self.anatomy.model.generate(ids, **options))

        with self.traced.trace(ids, fn=generate) as tracer:
            for _ in tracer.iter[:] if doses else ():
                for layer, dose in doses.items():
                    self.blocks[layer - 1].output = steer(self.blocks[layer - 1].output, dose)
        return outputs[0]
