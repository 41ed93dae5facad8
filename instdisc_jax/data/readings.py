"""The prefixes with which a user says how a folder is to be read, as in `classes:FOLDER`."""

import enum
import os


class Reading(enum.Enum):
    """Each value is the prefix."""

    GUESSED = ""
    ALL = "all:"  # Every picture is for training, and has no label.
    CLASSES = "classes:"  # Each subfolder is a class.
    SPLITS = "splits:"  # The subfolders that are named as splits are the splits.


ADVICE = "Or say how to read it, with splits:, classes: or all: before its path."


def parse(source: str) -> tuple[Reading, str]:
    """Returns the reading that a source asks for, and the source without its prefix."""
    stated = (x for x in Reading if x.value and source.startswith(x.value))
    reading = next(stated, Reading.GUESSED)
    return reading, source.removeprefix(reading.value)


def remembered(source: str, own: str) -> str:
    """Returns a run's `own` source, with its prefix, if `source` is that folder without one."""
    reading, folder = parse(own)
    same = os.path.realpath(os.path.expanduser(source)) == os.path.realpath(folder)
    return own if reading is not Reading.GUESSED and source and same else source
