"""Matches the names of classes between splits."""

import unicodedata
from collections.abc import Iterable


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def match(splits: Iterable[set[str]]) -> tuple[list[str], dict[str, int]]:
    """The classes, as the earliest split spells them, and each name's place among them.

    Letter case and Unicode form do not count, unless one split has both spellings, as a set of
    pictures of the letters A and a would.
    """
    spelling: dict[str, str] = {}
    names, distinct = set[str](), set[str]()
    for split in splits:
        seen = set[str]()
        for name in sorted(split):
            (distinct if folded(name) in seen else seen).add(folded(name))
            spelling.setdefault(folded(name), name)
        names |= split
    meant = {x: x if folded(x) in distinct else spelling[folded(x)] for x in names}
    places = {name: place for place, name in enumerate(sorted(set(meant.values())))}
    return list(places), {name: places[meant[name]] for name in names}
