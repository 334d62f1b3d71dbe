"""Upper bounds on the items that cannot be named yet, because they depend on results that are not there."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from familiar.harness.items import Item


@dataclass
class Bound:
    """What one experiment expects to ask for on one model, and what it has asked for so far."""

    expected: Counter[str] = field(default_factory=Counter)
    """By stage."""
    shared: dict[str, Counter[str]] = field(default_factory=dict)
    """The parts of `expected` that other experiments may ask for too, by a key for that work."""
    named: dict[str, set[str]] = field(default_factory=dict)
    """The items' keys, by stage."""

    def expect(self, most: Mapping[str, int], shared: str | None) -> None:
        self.expected.update(most)
        if shared:
            self.shared[shared] = Counter(most)

    def note(self, items: Iterable[Item]) -> None:
        for item in items:
            self.named.setdefault(item.stage, set()).add(item.key)


def still_to_name(bounds: Sequence[Bound]) -> Counter[str]:
    """By stage, at most how many further items the experiments on one model will ask for between them."""
    further: Counter[str] = Counter()
    repeated: Counter[str] = Counter()  # expected by one experiment after another has expected the same
    works: set[str] = set()
    for bound in bounds:
        further += bound.expected - Counter({stage: len(keys) for stage, keys in bound.named.items()})
        for work in bound.shared.keys() & works:
            repeated += bound.shared[work]
        works |= bound.shared.keys()
    for stage in repeated:  # a repeat that has been named has left `further` already
        named = [bound.named.get(stage, set()) for bound in bounds]
        repeated[stage] -= sum(map(len, named)) - len(set().union(*named))
    return further - +repeated
