"""Reads splits and classes from the paths of pictures, in a folder or an archive.

docs/sources.md lists the layouts. Nothing here touches the disk.

A folder is ambiguous if it has two data sets, two folders for one split, held-out splits with no
train/, or train/CLASS/ beside a folder of unknown use. An album whose smaller part is a data set is
all for training.
"""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from instdisc_jax.data import names
from instdisc_jax.data.readings import ADVICE, Reading
from instdisc_jax.data.split import EVALUATION_SPLITS

_FEW_SIBLINGS = 3  # With more folders beside it, train/ is more likely a class of vehicles.
_FEW_OUTSIDE = 1 / 4  # Of the pictures: what may lie beside splits that have no classes in common.


class Hierarchy(NamedTuple):
    splits: list[str]  # For each path.
    labels: list[str]  # For each path; empty for none.
    has_split_folders: bool
    ambiguity: str  # If not empty, why all paths are for training and have no label.


class _Ambiguous(Exception):
    pass


@dataclasses.dataclass(eq=False)
class _Folder:
    path: str  # From the root, with a final slash. Empty for the root.
    name: str = ""
    total: int = 0  # Pictures at any depth.
    children: dict[str, "_Folder"] = dataclasses.field(default_factory=dict)

    def walk(self) -> Iterator["_Folder"]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def only_child(self) -> "_Folder | None":
        return next(iter(self.children.values())) if len(self.children) == 1 else None


_SplitFolders = dict[str, _Folder]  # By split.
_Meaning = dict[str, tuple[str, str]]  # The split and label, by a folder's path.


def read(paths: Sequence[str], reading: Reading = Reading.GUESSED) -> Hierarchy:
    """Returns the split and the label that each picture's relative path implies."""
    plain = Hierarchy(["train"] * len(paths), [""] * len(paths), False, "")
    if reading is Reading.ALL:
        return plain
    parents = [path[: path.rfind("/") + 1] for path in paths]
    root = _tree(collections.Counter(parents))
    try:
        if reading is Reading.CLASSES:
            meaning, has_splits = _as_classes(root), False
        else:
            _drop_annotations(root)
            stated = reading is Reading.SPLITS
            meaning, has_splits = (_as_splits(root), True) if stated else _interpret(root)
    except _Ambiguous as error:
        return plain._replace(ambiguity=f"{error}. {ADVICE}")
    found = [meaning.get(parent, (names.OTHER, "")) for parent in parents]
    return Hierarchy([x[0] for x in found], [x[1] for x in found], has_splits, "")


def _tree(counts: dict[str, int]) -> _Folder:
    root = _Folder("", total=sum(counts.values()))
    for path, count in counts.items():
        folder = root
        for name in path.split("/")[:-1]:
            folder = folder.children.setdefault(name, _Folder(f"{folder.path}{name}/", name))
            folder.total += count
    return root


def _drop_annotations(folder: _Folder) -> None:
    """Removes masks/ beside images/, and train_masks/ beside train/ or train_images/.

    A name alone is not enough: mask/ beside no_mask/ is a class.
    """
    suspects = [name for name in folder.children if names.is_annotation(name)]
    plain = [name for name in folder.children if not names.qualifiers(name)] if suspects else []
    for name in suspects:
        split = names.split_named(name)
        if any(
            names.split_named(x) == split and (split or names.IMAGE_WORDS & set(names.words(x)))
            for x in plain
        ):
            folder.total -= folder.children.pop(name).total
    for child in folder.children.values():
        before = child.total
        _drop_annotations(child)
        folder.total -= before - child.total


def _interpret(root: _Folder) -> tuple[_Meaning, bool]:
    """Returns the split and label of each folder's pictures, and whether folders name splits."""
    found = dict(_find_splits(root, root))
    if root not in found and 2 * sum(parent.total for parent in found) < root.total:
        found = {}  # An album may hold a data set somewhere.
    if not found:
        return _as_classes(root), False
    if len(found) == 1:
        (splits,) = found.values()
        return _within({folder: split for split, folder in splits.items()}), True
    if any(folder.children for splits in found.values() for folder in splits.values()):
        listed = names.abridged(parent.path for parent in found)
        raise _Ambiguous(f"holds several data sets with splits: {listed}; give one of them")
    return {  # CLASS/train/ beside CLASS/test/.
        folder.path: (split, parent.name)
        for parent, splits in found.items()
        for split, folder in splits.items()
    }, True


def _as_classes(root: _Folder) -> _Meaning:
    top = root
    while (child := top.only_child()) and (child.children or _is_filler(child.name)):
        top = child
    return {x.path: ("train", "") for x in root.walk()} | _classes("train", top)


def _as_splits(root: _Folder) -> _Meaning:
    """Takes every subfolder with a split's name at its word. Several may make up one split."""
    top = root
    while (child := top.only_child()) and any(map(names.split_named, _names_below(child))):
        top = child
    named = {x: split for x in top.children.values() if (split := names.split_named(x.name))}
    if not named:
        raise _Ambiguous("has no subfolder that is named as a split; name them train/ and test/")
    return _within(named)


def _names_below(folder: _Folder) -> Iterator[str]:
    """Yields the names of the folder's subfolders, and of theirs while there is only one."""
    yield from folder.children
    if child := folder.only_child():
        yield from _names_below(child)


def _within(splits: dict[_Folder, str]) -> _Meaning:
    meaning: _Meaning = {}
    for folder, split in splits.items():
        meaning |= {x.path: (split, "") for x in folder.walk()}
        meaning |= _classes(split, _unwrapped(folder, splits))
    return meaning


def _classes(split: str, top: _Folder) -> _Meaning:
    return {x.path: (split, name) for name, child in top.children.items() for x in child.walk()}


def _unwrapped(folder: _Folder, splits: Iterable[_Folder]) -> _Folder:
    """Returns the folder that holds a split's classes: train/images/ for train/images/CLASS/."""
    only_children = [x.only_child() for x in splits]
    all_wrapped = all(child and len(child.children) > 1 for child in only_children)
    while child := folder.only_child():
        if not (all_wrapped or _is_filler(child.name) or child.name == folder.name):
            break
        folder, all_wrapped = child, False
    return folder


def _is_filler(name: str) -> bool:
    return bool(names.words(name)) and not names.qualifiers(name)


def _find_splits(folder: _Folder, root: _Folder) -> Iterator[tuple[_Folder, _SplitFolders]]:
    """Yields the topmost folders whose subfolders are splits."""
    try:
        splits = _splits_in(folder, root)
    except _Ambiguous:
        if 2 * folder.total >= root.total:
            raise
        return
    if splits:
        yield folder, splits
    else:
        for child in folder.children.values():
            yield from _find_splits(child, root)


def _splits_in(folder: _Folder, root: _Folder) -> _SplitFolders:
    """Returns the subfolders that are splits. Most words for a split can also name a class."""
    named = {x: split for x in folder.children.values() if (split := names.split_named(x.name))}
    if not named:
        return {}
    if only := folder.only_child():
        is_split = not names.qualifiers(only.name) and only.total > root.total / 2
        # In train/train/ beside train/test/, the outer folder is only a wrapper.
        wraps_splits = len(_splits_in(only, root)) > 1
        holds_all = only.total == root.total or bool(only.children)
        return {"train": only} if is_split and holds_all and not wraps_splits else {}

    candidates = [_group(train, named) for train, split in named.items() if split == "train"]
    candidates = [splits for splits in candidates if len(splits) > 1]
    exact = [splits for splits in candidates if splits["train"].name.lower() == "train"]
    if len(candidates := exact or candidates) > 1:
        listed = names.abridged(splits["train"].path for splits in candidates)
        raise _Ambiguous(f"has several folders for training: {listed}; keep one")
    if not candidates:
        _require_classes(folder, named)
        return {}
    return candidates[0] if _make_a_data_set(folder, candidates[0]) else {}


def _make_a_data_set(folder: _Folder, splits: _SplitFolders) -> bool:
    """Returns whether these folders are splits, and not a small part of an album."""
    inside = {*splits.values(), *(x for k, x in folder.children.items() if names.is_annotation(k))}
    outside = 1 - sum(x.total for x in inside) / folder.total
    train, *held_out = (_unwrapped(x, splits.values()) for x in splits.values())
    labelled = any(_share_classes(train, x) for x in held_out)
    if outside <= (1 / 2 if labelled else _FEW_OUTSIDE):
        return True
    if outside > 1 / 2 and not labelled:
        return False
    listed = " and ".join(x.path for x in splits.values())
    raise _Ambiguous(
        f"has {listed}, which look like splits, but {outside:.0%} of its pictures are outside "
        "them; move those elsewhere"
    )


def _group(train: _Folder, named: dict[_Folder, str]) -> _SplitFolders:
    """Returns `train` and its other splits: those named as it is, or with the same classes."""
    groups = collections.defaultdict(list)
    for folder, split in named.items():
        alike = names.qualifiers(folder.name) == names.qualifiers(train.name)
        if split != "train" and (alike or _share_classes(train, folder)):
            groups[split].append(folder)
    splits = {"train": train}
    for split, folders in groups.items():
        folders = [x for x in folders if x.name.lower() == split] or folders
        if len(folders) > 1:
            listed = " and ".join(x.path for x in folders)
            raise _Ambiguous(f"has both {listed}; rename one")
        splits[split] = folders[0]
    return splits


def _share_classes(a: _Folder, b: _Folder) -> bool:
    ours, theirs = ({names.folded(name) for name in x.children} for x in (a, b))
    return 2 * len(ours & theirs) > len(theirs) > 1


def _require_classes(folder: _Folder, named: dict[_Folder, str]) -> None:
    """Raises if subfolders that form no set of splits do not look like classes either."""
    plain = {x: split for x, split in named.items() if not names.qualifiers(x.name)}
    few = len(folder.children) <= _FEW_SIBLINGS + 1
    all_named = len(named) == len(folder.children)
    for child, split in plain.items():
        others = [x for x in folder.children.values() if x is not child]
        nested = len(child.children) > 1
        if split == "train" and few and (nested or all_named):
            raise _Ambiguous(
                f"has {child.path} beside {names.abridged(x.path for x in others)}, which may be "
                f"splits or classes; name the held-out one test/, or give {child.path} alone"
            )
        held_out = split in EVALUATION_SPLITS and "train" not in plain.values()
        if held_out and few and (all_named or any(_share_classes(x, child) for x in others)):
            raise _Ambiguous(
                f"has {child.path} but no train/; rename the folder to train on, or give it alone"
            )
