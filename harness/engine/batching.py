"""How much goes into a pass, and what happens when that is too much."""

import gc
import itertools
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import psutil
import torch

from familiar.harness.engine.anatomy import Anatomy
from familiar.harness.engine.forward.sequence import Sequence
from familiar.harness.engine.prompts import describe
from familiar.harness.errors import UserError

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass
class Limits:
    """They change speed and memory, and results only by rounding. Running out of memory lowers them."""

    rows: int
    """Sequences in a pass."""
    tokens: int
    """Tokens computed in a pass. A longer prompt still runs."""
    cached_tokens: int
    """Prompt and answer tokens of all the answers under way, as if none were shared."""

    def __post_init__(self) -> None:
        self._ceiling = (self.rows, self.tokens)

    @classmethod
    def automatic(cls, anatomy: Anatomy) -> "Limits":
        weights = [weight for block in anatomy.blocks for weight in block.module.parameters()]
        parameters = sum(weight.numel() for weight in weights)
        gpus = {weight.device for weight in weights if weight.is_cuda}
        if gpus:
            rows, tokens, free = 2048, 16384, len(gpus) * min(map(_free_memory, gpus))
        else:  # a few hundred rows reach the full matrix rate, and a pass should take seconds at most
            tokens = min(4096, max(256, int(3e11 / parameters)))
            rows, free = min(1024, max(128, int(8e10 / parameters))), psutil.virtual_memory().available // 2
        projections = [getattr(block.attention, "k_proj", None) for block in anatomy.blocks]
        per_token = 2 * weights[0].element_size() * sum(getattr(p, "out_features", anatomy.width) for p in projections)
        return cls(rows, tokens, free // 2 // per_token)

    def recover(self) -> None:
        """Undo one halving, so that a few long prompts do not slow all the work that follows."""
        self.rows, self.tokens = min(2 * self.rows, self._ceiling[0]), min(2 * self.tokens, self._ceiling[1])

    def attempt(self, work: Callable[[], T], sequences: list[Sequence]) -> T | None:
        """Do `work` on the sequences. If memory runs out, halve the limits and return None."""
        try:
            return work()
        except (RuntimeError, MemoryError) as error:
            if not _is_out_of_memory(error):
                raise
            if len(sequences) == 1:
                prompt, length = describe(sequences[0].prompt), len(sequences[0].tokens)
                raise UserError(
                    f"Out of memory on the single prompt {prompt}, of {length} tokens. "
                    "Give the model more GPUs or shorten the prompt."
                ) from error
        gc.collect()  # only here, past the `except`, has the traceback let go of the pass's tensors
        torch.cuda.empty_cache()
        self.rows, self.tokens = max(1, len(sequences) // 2), max(1, self.tokens // 2)
        log.warning("Out of memory with %d rows in a pass. Going on with %d.", len(sequences), self.rows)
        return None


def _free_memory(gpu: torch.device) -> int:
    free, total = torch.cuda.mem_get_info(gpu)
    allowed = int(total * torch.cuda.get_per_process_memory_fraction(gpu))
    return min(free + torch.cuda.memory_reserved(gpu), allowed) - torch.cuda.memory_allocated(gpu)


def _is_out_of_memory(error: Exception) -> bool:
    signs = ("out of memory", "can't allocate memory", "ALLOC_FAILED")  # CUDA's, the CPU allocator's and cuBLAS's
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(sign in str(error) for sign in signs)


def queue_of(sequences: list[Sequence]) -> deque[Sequence]:
    """In the order of their tokens, which puts together those that share most."""
    return deque(sorted(sequences, key=lambda s: (s.tokens, [edit.effect for edit in s.edits])))


def new_tokens(sequence: Sequence, previous: Sequence | None) -> int:
    """At most how many of its tokens a pass that already holds `previous` has to compute."""
    if previous is None:
        return len(sequence.tokens)
    shared = min(len(sequence.tokens), len(previous.tokens))
    if sequence.tokens != previous.tokens:
        shared = next((i for i, (a, b) in enumerate(zip(sequence.tokens, previous.tokens)) if a != b), shared)  # noqa: B905
    if sequence.edits != previous.edits:
        shared = min(shared, *(edit.start for edit in sequence.edits + previous.edits))
    return max(1, len(sequence.tokens) - shared)


def shares_long_prefixes(ordered: list[Sequence], tokens: int) -> bool:
    """Whether computing a typical shared prefix again would take over a sixteenth of a pass of `tokens`."""
    pairs = list(itertools.pairwise(ordered))
    shared = [len(later.tokens) - new_tokens(later, earlier) for earlier, later in pairs[:: 1 + len(pairs) // 64]]
    return 16 * sum(shared) > tokens * len(shared)


def next_batch(queue: deque[Sequence], rows: int, tokens: int, *, padded: bool) -> list[Sequence]:
    """Take sequences for one pass. `padded` says that a readout will lay out all their tokens side by side."""
    batch = [queue.popleft()]
    used = longest = len(batch[0].tokens)
    tokens = max(tokens, 2 * used)  # a long shared prefix should leave room for the rows that share it
    while queue and len(batch) < rows:
        used += new_tokens(queue[0], batch[-1])
        longest = max(longest, len(queue[0].tokens))
        if used > tokens or (padded and longest * (len(batch) + 1) > 4 * tokens):
            break
        batch.append(queue.popleft())
    return batch
