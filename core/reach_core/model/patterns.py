"""Name patterns, in which `*` matches any run of characters and nothing else is special."""

import fnmatch
import re
from collections.abc import Callable, Iterable


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    listed = list(patterns)
    exact = {pattern for pattern in listed if "*" not in pattern}
    # fnmatch's translation does not backtrack exponentially, as a plain `.*` for each star would.
    wild = [fnmatch.translate(re.sub(r"[?[]", r"[\g<0>]", pattern)) for pattern in listed if "*" in pattern]
    if not wild:
        return exact.__contains__
    match = re.compile("|".join(wild)).match
    return lambda name: name in exact or match(name) is not None
