"""Variables in a deployment file. One that has no value is left as `${NAME}`."""

import re
from collections.abc import Mapping

_BRACES = r"\{(\w+)(?:(:?)([-?+=])((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*))?\}"
_REFERENCE = re.compile(rf"\$(?:(\$)|{_BRACES}|([A-Za-z_]\w*))")
UNSET = re.compile(r"\$[{(]?([A-Za-z_]\w*)")


def expand(text: str, values: Mapping[str, str]) -> str:
    """As Compose and a shell do: `$A`, `${A:-default}`, `${A:+if set}`, and `$$` for a dollar."""

    def value_of(found: re.Match[str]) -> str:
        dollar, name, colon, operator, other, bare = found.groups()
        if dollar:
            return "$"
        value = values.get(name or bare)
        missing = value is None or (bool(colon) and not value)
        if operator == "+":
            return "" if missing else expand(other, values)
        if not missing:
            return str(value)
        return expand(other, values) if operator in ("-", "=") else f"${{{name or bare}}}"

    return _REFERENCE.sub(value_of, text)


def expand_kubernetes(text: str, values: Mapping[str, str]) -> str:
    return re.sub(r"\$\((\w+)\)", lambda found: values.get(found[1], found[0]), text)
