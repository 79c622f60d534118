"""Telling two units from two spellings of one."""

import re
import unicodedata

_SPELLINGS = {"celsius": "c", "fahrenheit": "f", "kelvin": "k", "volt": "v", "volts": "v", "percent": "%"}


def unit_key(unit: str) -> str:
    """Equal for the spellings of one unit, such as `°C`, `degC` and `C`. Empty for no unit."""
    folded = unicodedata.normalize("NFKC", unit.replace("º", "°")).casefold()
    plain = re.sub(r"deg(rees?)?|\*", "°", re.sub(r"[\s_]|^-$", "", folded))
    plain = plain.lstrip("°") or plain
    return _SPELLINGS.get(plain, plain)
