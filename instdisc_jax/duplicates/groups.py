"""Groups of look-alikes: a picture to keep, then others that each match it, with their actions."""

import collections
import contextlib
import logging
import os
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from instdisc_jax.duplicates import compare, decide
from instdisc_jax.duplicates.companions import Companions
from instdisc_jax.duplicates.matcher import Matcher, connected_components, in_threads
from instdisc_jax.errors import InputError
from instdisc_jax.gallery.collection import Collection

log = logging.getLogger(__name__)

THRESHOLD = compare.THRESHOLD
COLUMNS = ("group", "action", "id", "kind", "width", "height", "bytes", "path", "reason")
KEEP, REMOVE, REVIEW = "keep", "remove", "review"
LINK = "the same file"
_SAME_BYTES, _HOLDS_ALL = " has the same bytes", " has all that it holds"
_CONSIDERED, _TRIED = 200, 3  # Of a group's other members, as the source of one under review.

FileKey = tuple[int, int] | str
Files = dict[int, decide.File]  # By the matcher's numbers. Empty if the pictures are gone.


class Member(NamedTuple):
    gallery: Collection
    row: int
    kind: str = ""  # Of copy, in words; none for the first of a group.
    action: str = KEEP
    reason: str = ""  # For the action, in words; none for the first of a group.
    twin: "Member | None" = None  # The one that is kept in the place of a removed one.

    @property
    def id(self) -> str:
        return self.gallery.ids[self.row]

    @property
    def path(self) -> str:
        return self.gallery.path(self.row)


Group = list[Member]


def checked(threshold: float | None) -> float:
    """Returns the threshold, or the default for None."""
    if threshold is not None and not 0 < threshold <= 1:
        raise InputError(f"--threshold={threshold} must be above 0 and at most 1.")
    return threshold or THRESHOLD


def table(groups: list[Group]) -> list[dict[str, Any]]:
    """Returns a dict of `COLUMNS` for each picture, group by group."""
    rows = []
    for number, group in enumerate(groups, 1):
        for x in group:
            notes = x.gallery.notes[x.row]
            facts = *notes["size"].tolist(), int(notes["bytes"])
            values = number, x.action, x.id, x.kind, *facts, x.path, x.reason
            rows.append(dict(zip(COLUMNS, values, strict=True)))
    return rows


def is_as_proposed(rows: list[dict[str, str]]) -> bool:
    """Returns whether a saved `table` still has the actions that its reasons give."""
    sources = {x["reason"].removesuffix(_SAME_BYTES).removesuffix(_HOLDS_ALL) for x in rows}

    def proposed(row: dict[str, str]) -> str:
        if row["reason"].endswith((_SAME_BYTES, _HOLDS_ALL)):
            return REMOVE
        return KEEP if not row["reason"] or row["kind"] == LINK or row["id"] in sources else REVIEW

    return all(row["action"] == proposed(row) for row in rows)


def groups(
    gallery: Collection, threshold: float = THRESHOLD, against: Collection | None = None
) -> list[Group]:
    """Returns the groups, largest first.

    With `against`, each is a picture of the gallery and then its copies in that.
    """
    own, other = _names_by_file(gallery), {} if against is None else _names_by_file(against)
    linked = []
    for key in own.keys() & other.keys():
        if isinstance(key, str):
            continue
        if os.path.abspath(own[key][0].path) == os.path.abspath(other[key][0].path):
            other[key] += own.pop(key)  # One set lies inside the other.
        else:
            own[key] += (names := other.pop(key))
            reason = "both names lead to one file"
            linked.append([own[key][0], names[0]._replace(kind=LINK, reason=reason)])
    if not own:
        raise InputError("--against holds every picture of the gallery; give a different set.")

    aliases = [*own.values(), *other.values()]
    matcher = Matcher([names[0][:2] for names in aliases], threshold)
    with threadpool_limits(1, "blas"), contextlib.ExitStack() as stack:  # BLAS threads would spin.
        stack.callback(decide.release_memory)
        components, files = connected_components(matcher), {}
        if gallery.pictures is None:
            log.warning("Without the pictures, only sketches are compared: all are for review.")
        else:
            files = _read(aliases, [n for x in components for n in x], with_splits=against is None)
            priority = {n: decide.keep_priority(file) for n, file in files.items()}
            components = [
                sorted(sorted(priority.keys() & x), key=priority.__getitem__, reverse=True)
                for x in components
            ]
        if against is None:
            found = _split_by_original(matcher, files, components)
        else:
            found = _split_by_gallery(matcher, components, len(own))
        decided = _with_actions(matcher, files, found, among_copies=against is None)
    decided.sort(key=lambda group: (-len(group), group[0].id))
    return decided + sorted(linked, key=lambda group: group[0].id)


def _names_by_file(gallery: Collection) -> dict[FileKey, list[Member]]:
    """Returns all the names of each file, with its real one first."""
    found: dict[FileKey, list[Member]] = collections.defaultdict(list)
    for row in range(len(gallery.ids)):
        member = Member(gallery, row)
        key: FileKey = member.path or member.id
        with contextlib.suppress(OSError):
            if (status := os.stat(member.path)).st_ino:
                key = status.st_dev, status.st_ino
        found[key].append(member)
    for names in found.values():
        if len(names) > 1:
            names.sort(key=lambda x: len(decide.symlinks(x.path)))
    return found


def _read(aliases: list[list[Member]], numbers: list[int], with_splits: bool) -> Files:
    """Returns those of these pictures that can still be read."""
    splits, dataset = {}, aliases[0][0].gallery.dataset
    if with_splits:
        wanted = {aliases[n][0].id for n in numbers}
        splits = {
            x: name for name, split in dataset.splits.items() for x in split.ids if x in wanted
        }

    def read(n: int) -> decide.File | None:
        member, *others = aliases[n]
        pictures, dataset, path = member.gallery.pictures, member.gallery.dataset, member.path
        assert pictures
        links = (x.id for x in others if decide.leads_to(x.path, path))
        try:
            number = pictures.label(member.row)
            label = dataset.classes[number] if number >= 0 else ""
            known, split = None if dataset.ambiguity else label, splits.get(member.id, "")
            noun = "folder" if dataset.label_origin == "folders" else "label"
            return decide.File(pictures, member.row, path, known, noun, split, next(links, ""))
        except OSError:
            return None

    files = in_threads(read, numbers, decide.THREADS, "Reading")
    return {n: file for n, file in zip(numbers, files, strict=True) if file}


def _split_by_original(
    matcher: Matcher, files: Files, components: list[list[int]]
) -> list[list[int]]:
    """Returns groups: a component's original takes its matches, and the rest are split again."""

    def is_original(pair: tuple[int, int]) -> bool:
        first, n = pair
        if files and not decide.may_be_original(files[n], files[first]):
            return False
        if matcher.has_added_bars(first, n):
            return True
        with contextlib.suppress(OSError):
            return bool(files) and decide.is_original(files[n], files[first], matcher.kind(*pair))
        return False

    found, displaced = [], set[int]()
    while components := [x for x in components if len(x) > 1]:
        pairs = set(matcher.matches((x[0], n) for x in components for n in x[1:]))
        asked = sorted(pair for pair in pairs if pair[1] not in displaced)
        answers = in_threads(is_original, asked, decide.THREADS, "Finding originals")
        originals = {pair for pair, answer in zip(asked, answers, strict=True) if answer}
        for component in components:
            first, *rest = component
            if better := [n for n in rest if (first, n) in originals]:
                displaced.add(first)
                component.sort(key=lambda n: n != better[0])
                continue
            if copies := [n for n in rest if (first, n) in pairs]:
                found.append([first, *copies])
            component[:] = [n for n in rest if (first, n) not in pairs]
    return found


def _split_by_gallery(matcher: Matcher, components: list[list[int]], own: int) -> list[list[int]]:
    """Returns groups of a picture numbered below `own`, and its matches among the others."""
    found = []
    sides = [([n for n in x if n < own], [n for n in x if n >= own]) for x in components]
    while sides := [(ours, theirs) for ours, theirs in sides if ours and theirs]:
        pairs = set(matcher.matches((ours[0], n) for ours, theirs in sides for n in theirs))
        for ours, theirs in sides:
            first = ours.pop(0)
            if copies := [n for n in theirs if (first, n) in pairs]:
                found.append([first, *copies])
            theirs[:] = [n for n in theirs if (first, n) not in pairs]
    return found


def _with_actions(
    matcher: Matcher, files: Files, found: list[list[int]], among_copies: bool
) -> list[Group]:
    """Returns the groups' members, each with its action and the reason."""
    members = {n: Member(*matcher.rows[n]) for group in found for n in group}
    companions = Companions()

    def loss(kept: int, n: int) -> str:
        if not files:
            return "the pictures are gone, so it cannot be checked"
        try:
            return decide.loss(files[n], files[kept], matcher.kind(kept, n), companions)
        except OSError:
            return "it or the kept one cannot be read now"

    def removed(kept: int, n: int) -> Member:
        same = files[n].contents.digest == files[kept].contents.digest
        reason = members[kept].id + (_SAME_BYTES if same else _HOLDS_ALL)
        return members[n]._replace(action=REMOVE, reason=reason, twin=members[kept])

    def against_first(pair: tuple[int, int]) -> None:
        n, reason = pair[1], loss(*pair)
        members[n] = members[n]._replace(
            kind=str(matcher.kind(*pair)), action=REVIEW, reason=reason
        )
        if not reason:
            members[n] = removed(*pair)

    def against_each_other(group: list[int]) -> None:
        """Removes the copies of a member under review, which must then be kept."""
        staying: list[int] = []
        for n in (n for n in group if members[n].action == REVIEW):
            likely = _likely_sources(matcher, files, n, staying[:_CONSIDERED])
            kept = next((x for x in likely if matcher.kind(x, n) and not loss(x, n)), None)
            if kept is None:
                staying.append(n)
            else:
                members[n], members[kept] = removed(kept, n), members[kept]._replace(action=KEEP)

    pairs = [(group[0], n) for group in found for n in group[1:]]
    in_threads(against_first, pairs, decide.THREADS, "Checking at full size")
    if among_copies and files:
        in_threads(against_each_other, found, decide.THREADS, "Checking the rest")
    return [[members[n] for n in group] for group in found]


def _likely_sources(matcher: Matcher, files: Files, n: int, others: list[int]) -> list[int]:
    """Returns a few of the others that may hold all of picture `n`, the nearest first."""
    file, sketches = files[n], matcher.notes["sketches"]
    likely = [x for x in others if decide.may_hold(files[x], file)]
    distances = np.abs(sketches[likely] - sketches[n].astype("i2")).sum((1, 2, 3))
    return [likely[x] for x in np.argsort(distances, kind="stable")[:_TRIED]]
