"""The hooks through which a pass edits and reads a view of the model."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from familiar.harness.engine.anatomy import Anatomy
from familiar.harness.engine.devices import Staged
from familiar.harness.engine.forward.edits import Edits
from familiar.harness.engine.forward.layout import Layout
from familiar.harness.engine.forward.reader import Reader
from familiar.harness.engine.forward.sequence import Selection, Site


class Finished(Exception):
    """Ends the model's forward once the last layer wanted has been read."""


class Pass:
    """The state of one forward pass. Tensors in it are [1, tokens, ...], with the tokens of the current stage."""

    def __init__(
        self, anatomy: Anatomy, layout: Layout, stage: Callable[[int], int], reader: Reader, *, lean: bool
    ) -> None:
        """A `lean` pass stops at the last block. In blocks whose output nothing attends to, it computes keys and values
        for all tokens, and the rest only for those that are read."""
        self.layout, self.stage, self.reader = layout, stage, reader
        self.last = Selection.last(layout.sequences)
        self.states = torch.empty(0)
        """The packed residuals [tokens, width] at which the pass finished."""
        self._edits = Edits(layout, self._stage_at, anatomy.heads)
        self._last_layer = anatomy.layers if reader.last_layer is None and lean else reader.last_layer
        self._first_lean_block = min(max(anatomy.key_blocks), self._last_layer or 0) if lean else anatomy.layers + 1
        self._kept: Staged | None = None
        """The tokens that the module now running was given, if not all."""
        self._alike = len(layout.stages[0]) == len(layout.stages[-1])
        self._narrowed: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}

    def enter_block(self, block: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        stage = self.stage(block)
        states, *rest = args or (kwargs.pop("hidden_states"),)
        if block == 1:
            states = self._reach_layer(0, self._narrow(states, stage))
        if self._alike:
            return (states, *rest), kwargs
        rest = [self._narrow(value, stage) for value in rest]
        return (states, *rest), {name: self._narrow(value, stage) for name, value in kwargs.items()}

    def leave_block(self, block: int, states: Tensor) -> Tensor:
        below, above = self.stage(block), self.stage(block + 1)
        if len(self.layout.stages[below]) < len(self.layout.stages[above]):
            states = self.layout.conversion(below, above).select(states[0])[None]
        return self._reach_layer(block, states)

    def needed(self, block: int) -> Staged | None:
        """The tokens whose output of this block matters, if not all."""
        if block < self._first_lean_block:
            return None
        stage = self.stage(block)
        rows = self.layout.union(stage, (self.last, *self.reader.selections))
        return rows if len(rows.array) < len(self.layout.stages[stage]) else None

    def drop_unneeded(self, block: int, states: Tensor) -> Tensor:
        """Before a module that treats each token alone."""
        self._kept = self.needed(block)
        return states if self._kept is None else self._kept.select(states[0])[None]

    def restore_unneeded(self, block: int, output: Tensor) -> Tensor:
        """After it, with zeros for the tokens dropped."""
        rows, self._kept = self._kept, None
        if rows is None:
            return output
        everyone = output.new_zeros(1, len(self.layout.stages[self.stage(block)]), output.shape[-1])
        return everyone.index_copy_(1, rows.on(output.device), output)

    def visit(self, kind: str, number: int, tensor: Tensor) -> Tensor:
        """Edit, then read, one site."""
        site = (kind, number)
        if site in self._edits:
            tensor = self._edits.apply(site, tensor.flatten(0, -2)).view_as(tensor)
        if kind in self.reader.sites:
            stage, rows = self._stage_at(site), tensor.flatten(0, -2)
            self.reader.read(kind, number, lambda chosen: self.layout.index(stage, chosen, self._kept).select(rows))
        return tensor

    def _reach_layer(self, layer: int, states: Tensor) -> Tensor:
        states = self.visit("residual", layer, states)
        if layer == self._last_layer:
            self.states = states[0]
            raise Finished
        return states

    def _stage_at(self, site: Site) -> int:
        kind, number = site
        return self.stage(number + 1 if kind == "residual" else number)

    def _narrow(self, value: Any, stage: int) -> Any:
        """The model is called with the last stage's tokens. Cut any per-token argument down to an earlier stage's."""
        stages = self.layout.stages
        if len(stages[stage]) == len(stages[-1]):
            return value
        if isinstance(value, tuple):
            return tuple(self._narrow(part, stage) for part in value)
        if not isinstance(value, Tensor) or value.shape[:2] != (1, len(stages[-1])):
            return value
        if (key := (id(value), stage)) not in self._narrowed:  # `value` is kept too, so that its id is not reused
            self._narrowed[key] = (value, self.layout.conversion(len(stages) - 1, stage).select(value[0])[None])
        return self._narrowed[key][1]


def install(anatomy: Anatomy, current: Callable[[], Pass]) -> None:
    """Hook every site of a view, once and for good. `current` gives the pass that is running."""

    def before(module: nn.Module | None, step: Callable[[Pass, Tensor], Tensor]) -> None:
        if module is not None:
            module.register_forward_pre_hook(lambda _, args: (step(current(), args[0]), *args[1:]))

    def after(module: nn.Module | None, step: Callable[[Pass, Tensor], Tensor]) -> None:
        def hook(_: nn.Module, args: Any, output: Any) -> Any:
            if isinstance(output, Tensor):
                return step(current(), output)
            return type(output)((step(current(), output[0]), *output[1:]))

        if module is not None:
            module.register_forward_hook(hook)

    def hook_block(number: int) -> None:
        block = anatomy.blocks[number - 1]

        def visiting(kind: str) -> Callable[[Pass, Tensor], Tensor]:
            return lambda run, tensor: run.visit(kind, number, tensor)

        block.module.register_forward_pre_hook(
            lambda _, args, kwargs: current().enter_block(number, args, kwargs), with_kwargs=True
        )
        before(block.heads, visiting("heads"))
        after(block.attention_write, visiting("attention_write"))
        after(block.activation, visiting("activation"))
        before(block.down_input, visiting("down_input"))
        # Any block can be the last that a pass wants, but hooks cost time, so the projections have them only on top.
        for module in (block.mlp, block.queries, block.heads) if number >= max(anatomy.key_blocks) else (block.mlp,):
            before(module, lambda run, tensor: run.drop_unneeded(number, tensor))
            after(module, lambda run, tensor: run.restore_unneeded(number, tensor))
        after(block.module, lambda run, tensor: run.leave_block(number, tensor))

    for number in range(1, anatomy.layers + 1):
        hook_block(number)
