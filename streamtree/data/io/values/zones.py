"""Time zones: finding one in a column's name, and converting local times to UTC."""

import re
from collections.abc import Hashable
from datetime import UTC, datetime, timedelta, timezone, tzinfo

import numpy as np

from streamtree.data.options import parse_zone
from streamtree.data.series.lengths import DAY_S

# Hours ahead of UTC. Names that several zones share, such as CST, IST and BST, are left out, and so refused.
ZONES = {"z": 0, "ut": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
ZONES |= {"mez": 1, "mesz": 2, "jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
ZONES |= {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}

_OFFSET_IN_NAME = re.compile(r"(?<![a-z])(?:utc|gmt)(?: ?([-+]\d\d?(?::?\d\d)?)|(?![a-z]))", re.IGNORECASE)
# Only in capitals, as "date_est" may be an estimate.
_ZONE_IN_NAME = re.compile(rf"(?<![A-Za-z])({'|'.join(n.upper() for n in ZONES if len(n) > 2)})(?![A-Za-z])")
_EPOCH = datetime(1970, 1, 1)
# Python's dates run from the year 1 to 9999.
_FIRST_S = -6e10
_LAST_S = 2.5e11


def zone_of_column(name: Hashable, named_zone: str | None) -> tzinfo | None:
    """Return the zone of a column's local times, from the column's name or else the user's `named_zone`.

    An offset in the name always wins. An abbreviation does not, as "CET" often means CEST in summer.

    >>> zone_of_column("Date Time, GMT+02:00", None).utcoffset(None).seconds
    7200
    """
    if offset := _OFFSET_IN_NAME.search(str(name)):
        return parse_zone(offset[1]) if offset[1] else UTC
    if named_zone is not None:
        return parse_zone(named_zone)
    abbreviation = _ZONE_IN_NAME.search(str(name))
    return timezone(timedelta(hours=ZONES[abbreviation[1].lower()])) if abbreviation else None


def to_utc(local_s: np.ndarray, zone: tzinfo) -> tuple[np.ndarray, np.ndarray]:
    """Convert local times to UTC twice: by the offset before a change of the clocks, and by the one after.

    The two results are equal for most times. In the hour that comes twice when summer time ends, the second
    is later. In the hour that is skipped when summer time begins, the second is earlier.
    """

    def offsets_s(times_s: np.ndarray, fold: int) -> np.ndarray:
        local = (_EPOCH + timedelta(seconds=time_s) for time_s in times_s.clip(_FIRST_S, _LAST_S).tolist())
        return np.array(
            [(zone.utcoffset(t.replace(fold=fold)) or timedelta()).total_seconds() for t in local]
        )

    # Asking the zone is slow, so rows are converted one by one only on the days when the clocks change.
    days, day_of_row = np.unique(np.nan_to_num(local_s) // DAY_S * DAY_S, return_inverse=True)
    at_start_s = offsets_s(days, fold=0)
    changes = (at_start_s != offsets_s(days + DAY_S, fold=1))[day_of_row] & ~np.isnan(local_s)
    first_s = local_s - at_start_s[day_of_row]
    second_s = first_s.copy()
    first_s[changes] = local_s[changes] - offsets_s(local_s[changes], fold=0)
    second_s[changes] = local_s[changes] - offsets_s(local_s[changes], fold=1)
    return first_s, second_s
