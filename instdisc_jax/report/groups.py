"""The groups of copies, with what the report proposes for each member."""

import copy
import dataclasses
from typing import NamedTuple

from instdisc_jax.data.decode import Photo
from instdisc_jax.data.sources.lists import Action
from instdisc_jax.duplicates import contents
from instdisc_jax.duplicates import groups as duplicates
from instdisc_jax.gallery.collection import Collection


class Member(NamedTuple):
    picture: int
    action: Action
    twin: int | None  # The one that is kept in the place of a removed one.
    kind: str  # These two are in the words of `instdisc duplicates`, and empty for the original.
    reason: str
    box: list[float]  # Of its content, inside any borders.
    frames: int


Group = list[Member]


def of(
    gallery: Collection, against: Collection | None, threshold: float, labelled: bool
) -> list[Group]:
    """Returns the groups. Unless `labelled`, no copy is held back for the folder that it is in."""
    if not labelled:
        gallery, dataset = copy.copy(gallery), gallery.dataset
        gallery.dataset = dataclasses.replace(dataset, classes=[""] * len(dataset.classes))
    found = [_group(x, gallery) for x in duplicates.groups(gallery, threshold, against)]
    return found if against is None else list(map(_as_leak, found))


def _group(group: duplicates.Group, gallery: Collection) -> Group:
    def number(member: duplicates.Member) -> int:
        return int(member.row) + (0 if member.gallery is gallery else len(gallery.ids))

    return [
        Member(
            picture=number(x),
            action=Action(x.action),
            twin=number(x.twin) if x.twin else None,
            kind=x.kind,
            reason=x.reason,
            box=x.gallery.notes[x.row]["box"].astype(float).round(3).tolist(),
            frames=_frames(x),
        )
        for x in group
    ]


def _frames(member: duplicates.Member) -> int:
    pictures = member.gallery.pictures
    if pictures is None or member.id.lower().endswith((".jpg", ".jpeg")):
        return 1
    try:
        return contents.read(Photo(pictures.read(member.row))).frames
    except OSError:  # It has gone since it was compared.
        return 1


def _as_leak(group: Group) -> Group:
    """The other set is held out, so its pictures stay, and the gallery's is the one to review."""
    ours, *theirs = (x._replace(action=Action.KEEP, twin=None, reason="") for x in group)
    return [ours._replace(action=Action.REVIEW), *theirs]
