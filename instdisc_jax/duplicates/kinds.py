"""What was done to one picture to make another."""

import enum


class Kind(enum.Flag):
    """Several may hold at once. Their names are the words that users see."""

    NO_COPY = 0
    IDENTICAL, SAVED_AGAIN = enum.auto(), enum.auto()
    MIRRORED, TURNED = enum.auto(), enum.auto()
    LETTERBOXED, TRIMMED = enum.auto(), enum.auto()  # At one pair of sides.
    LESS_CROPPED, CROPPED = enum.auto(), enum.auto()
    SQUASHED, RESIZED = enum.auto(), enum.auto()
    BRIGHTER, DARKER = enum.auto(), enum.auto()
    GREY, IN_COLOUR = enum.auto(), enum.auto()
    MARKED, UNMARKED = enum.auto(), enum.auto()

    def __str__(self) -> str:
        return ", ".join(str(one.name).lower().replace("_", " ") for one in self)


UNEDITED = Kind.SAVED_AGAIN, Kind.RESIZED, Kind.SQUASHED  # Only the size or the file has changed.
