"""Why a row has, or lacks, a cluster."""

from enum import IntEnum


class Status(IntEnum):
    """The values of a `status` result. Rows from `MISSING` on have the label -1."""

    MEMBER = 0
    BOUNDARY = 1
    MISSING = 2
    NOVEL = 3
    REMOVED = 4
    OUTLIER = 5
