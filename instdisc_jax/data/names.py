"""What the name of a folder, shard or column says: a split, a class, or an annotation."""

import re
import unicodedata
from collections.abc import Iterable

from instdisc_jax.data.split import EVALUATION_SPLITS

UNLABELLED = "unlabelled"  # Trained on, as part of "train".
OTHER = "other"  # In no split: embedded and searched, but neither trained nor evaluated on.

_SPELLINGS = {
    "train": "train training trainset trainingset traindata trainval",
    "val": "val valset valdata",
    "valid": "valid validset",
    "validation": "validation validationset validate validating",
    "dev": "dev devset devel development",
    "eval": "eval evaluation",
    "test": "test tests testing testset testingset testdata holdout heldout",
    UNLABELLED: "unlabelled unlabeled unsupervised",
}
SPLIT_WORDS = {word: split for split, words in _SPELLINGS.items() for word in words.split()}
SPLITS = ("train", *EVALUATION_SPLITS, OTHER)  # Those that a Dataset can have, in its order.

IMAGE_WORDS = frozenset("image images img imgs jpg jpeg png webp rgb".split())
FILLER_WORDS = IMAGE_WORDS | frozenset("data dataset set split files".split())
ANNOTATION_WORDS = frozenset(
    "mask masks label labels annotation annotations annot gt truth groundtruth segmentation "
    "segmentations trimap trimaps depth".split()
)


_LITTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}  # Folders of thumbnails and deleted files.


def is_hidden(name: str) -> bool:
    """Returns whether a file or folder of this name is no part of the user's collection."""
    return name.startswith(".") or name in _LITTER


def words(name: str) -> list[str]:
    """Returns a name's words in lower case, without digits: "seg_TrainSet2" has three."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_named(name: str) -> str | None:
    """Returns the split of the last word in `name` that spells one."""
    return next((SPLIT_WORDS[x] for x in reversed(words(name)) if x in SPLIT_WORDS), None)


def qualifiers(name: str) -> tuple[str, ...]:
    """Returns the words that are neither a split nor filler: ("cars",) for "cars_train_set"."""
    return tuple(x for x in words(name) if x not in SPLIT_WORDS and x not in FILLER_WORDS)


def is_annotation(name: str) -> bool:
    """Returns whether the name speaks of masks, label maps or depth maps."""
    return not ANNOTATION_WORDS.isdisjoint(words(name))


def abridged(names: Iterable[str], limit: int = 5) -> str:
    """Returns the first few names, for a message."""
    names = list(names)
    return ", ".join(names[:limit]) + (", …" if len(names) > limit else "")


def folded(name: str) -> str:
    """Returns the name without its letter case and Unicode form."""
    return unicodedata.normalize("NFKC", name).casefold()


def match_classes(splits: Iterable[set[str]]) -> tuple[list[str], dict[str, int]]:
    """Returns the classes, as the earliest split spells them, and each name's index among them.

    Letter case and Unicode form do not count, unless one split has both spellings, as a set of
    pictures of the letters A and a would.
    """
    spelling: dict[str, str] = {}
    names, distinct = set[str](), set[str]()
    for split in splits:
        seen = set[str]()
        for name in sorted(split):
            if folded(name) in seen:
                distinct.add(folded(name))
            seen.add(folded(name))
            spelling.setdefault(folded(name), name)
        names |= split
    class_of = {x: x if folded(x) in distinct else spelling[folded(x)] for x in names}
    indices = {name: index for index, name in enumerate(sorted(set(class_of.values())))}
    return list(indices), {name: indices[class_of[name]] for name in names}
