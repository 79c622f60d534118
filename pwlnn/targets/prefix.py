"""The start of every name in the C code."""

import re

from pwlnn.errors import OptionError


def check_prefix(prefix: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", prefix):
        raise OptionError(
            f'The prefix "{prefix}" is no C name. Give up to 40 letters, digits and _, a letter first.'
        )
