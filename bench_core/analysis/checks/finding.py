"""What a check yields."""

from collections.abc import Iterator

Finding = tuple[str, str, str]  # code, severity, message
Findings = Iterator[Finding]


def severity_if(is_invalid: object) -> str:
    return "invalid" if is_invalid else "caveat"
