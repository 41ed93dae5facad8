"""Finds the files that belong to a picture by their names: captions, edits, videos, masks."""

import collections
import filecmp
import os
import re
import threading
import unicodedata
from collections.abc import Iterator

# Google Takeout describes NAME(1).jpg in NAME.jpg.supplemental-metadata(1).json. It clips what
# comes before the number to 46 characters, and then numbers the names that have become equal.
_TAKEOUT = re.compile(r"(?P<start>.*?)(?P<number>\(\d+\))?\.json", re.DOTALL)
_NUMBERED = re.compile(r"(?P<stem>.*?)(?P<number>\(\d+\))?", re.DOTALL)
_CLIPPED = 40  # Bytes, from which a name may have been clipped.


def _folded(name: str) -> str:
    """macOS may decompose accents, and keeps a file's tags in ._NAME on other systems' disks."""
    return unicodedata.normalize("NFC", name).casefold().removeprefix("._")


class _Folder:
    def __init__(self, path: str):
        self._by_stem = collections.defaultdict(list)  # a.b.c is under a, a.b and a.b.c.
        self._takeout = collections.defaultdict(list)
        with os.scandir(path) as entries:
            names = sorted(entry.name for entry in entries if not entry.is_dir())
        for name in names:
            words = _folded(name).split(".")
            for count in range(1, len(words) + 1):
                self._by_stem[".".join(words[:count])].append(name)
            if found := _TAKEOUT.fullmatch(_folded(name)):
                self._takeout[found["start"]].append((found["number"], name))

    def by_stem(self, picture: str) -> dict[str, str]:
        """Returns each companion's name with its ending: .txt for both a.txt and a.jpg.txt."""
        own = _folded(picture)
        stem = os.path.splitext(own)[0]
        found = (name for name in self._by_stem.get(stem, ()) if name != picture)
        return {x: _folded(x).removeprefix(own if describes(x, picture) else stem) for x in found}

    def of_takeout(self, picture: str) -> Iterator[str]:
        stem, suffix = os.path.splitext(_folded(picture))
        own = _NUMBERED.fullmatch(stem)
        assert own
        for name in stem, own["stem"]:
            whole = f"{name}{suffix}.supplemental-metadata"
            for length in range(1, len(whole) + 1):
                for number, found in self._takeout.get(whole[:length], ()):
                    clipped = len(os.fsencode(whole[:length])) >= _CLIPPED
                    if clipped or length >= len(name) and number == own["number"]:
                        yield found


def describes(name: str, picture: str) -> bool:
    """Returns whether the name starts with all of the picture's, as a.jpg.json does."""
    return name != picture and (_folded(name) + ".").startswith(_folded(picture) + ".")


class Companions:
    """Lists each folder once, however many threads ask about its pictures."""

    def __init__(self) -> None:
        self._folders: dict[str, _Folder] = {}
        self._lock = threading.Lock()

    def _folder(self, path: str) -> _Folder:
        with self._lock:
            if path not in self._folders:
                self._folders[path] = _Folder(path)
            return self._folders[path]

    def orphaned(self, copy: str, kept: str) -> str:
        """Returns the name of a companion of `copy` of which `kept` has no equal, or else ""."""
        (folder, name), (kept_folder, kept_name) = os.path.split(copy), os.path.split(kept)
        ours = self._folder(folder).by_stem(name)
        theirs = self._folder(kept_folder).by_stem(kept_name) if kept else {}
        takeout = [x for x in self._folder(folder).of_takeout(name) if x not in ours]
        for companion, ending in ours.items():
            kept_ones = describes(companion, kept_name) and not describes(companion, name)
            if folder == kept_folder and (companion == kept_name or kept_ones):  # a.png, for a.jpg
                continue
            path = os.path.join(folder, companion)
            alike = (os.path.join(kept_folder, x) for x in theirs if theirs[x] == ending)
            if not any(x != copy and filecmp.cmp(path, x, shallow=False) for x in alike):
                return companion
        return next(iter(takeout), "")
