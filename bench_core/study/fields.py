"""The kinds of value that a study file holds."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializationInfo,
    ValidationInfo,
    model_validator,
)
from pydantic_core import PydanticCustomError

from bench_core.errors import suggest
from bench_core.study.keys import HOW_TO_PASS, SECRET_NAME, literal_keys
from bench_core.study.yaml_file import Typed

T = TypeVar("T")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}
CWD_VARIABLE = "BENCHBOOK_CWD"  # tells a kernel, which works in the run folder, where the user is
NOTEBOOK_VARIABLE = "BENCHBOOK_NOTEBOOK"  # and which file it executes
OWN_RUN_VARIABLE = "BENCHBOOK_OWN_RUN"  # and that the user started this run, and so chose its notebooks


def problem(message: str, *location: str | int) -> PydanticCustomError:
    """A validation error that points at a key inside the value being checked."""
    return PydanticCustomError("study", "{message}", {"message": message, "location": location})


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) and cls.model_config["extra"] == "forbid" else ():
            if key not in cls.model_fields:
                fix = HOW_TO_PASS if SECRET_NAME.search(key) else suggest(key, cls.model_fields)
                raise problem(f"unknown key; {fix}", key)
        return data


def is_pinned(info: ValidationInfo) -> bool:
    """A plan that an earlier release accepted must open, whatever is refused today."""
    return bool((info.context or {}).get("pinned"))


def refuse_keys(value: Any, info: ValidationInfo) -> None:
    for location, _ in () if is_pinned(info) else literal_keys(value):
        raise problem(f"this looks like a key, and a key may not be written here. {HOW_TO_PASS}", *location)


def refuse_reserved(fields: dict[str, Any], *location: str) -> None:
    """Refuses request fields that would overrule the plan."""
    for key in fields.keys() & {"model", "messages", "prompt", "stream", "n", "max_tokens", "max_completion_tokens"}:
        raise problem(f"'{key}' is set by benchbook; lengths come from output_tokens", *location)


def _text(value: Any) -> Any:
    return value.text if isinstance(value, Typed) else str(value) if type(value) is int else value


def _one_line(value: str) -> str:
    if not value.strip() or not value.isprintable():
        raise problem("must be one line of visible text")
    return value


def _fact(value: Any) -> Any:
    if isinstance(value, list | dict):
        raise problem("a fact is one word or number")
    return value.text if isinstance(value, Typed) and value.text != repr(float(value)) else value


def _seconds(value: Any) -> float:
    found = (
        re.fullmatch(r"(\d+(?:\.\d+)?(?:e-\d+)?) ?(ms|s|min|m|h)", value.strip()) if isinstance(value, str) else None
    )
    if not found:
        raise problem("a duration needs its unit, as in 500ms, 30s, 20m or 4h")
    return float(found[1]) * _SECONDS[found[2]]


def locate_in(folder: Path, text: str) -> Path:
    return Path(os.path.abspath(folder / os.path.expanduser(text)))


def paths_as_written(data: Any) -> dict[Path, str]:
    """Each text in this data that is a path from the root or from ~, by where it leads."""
    if isinstance(data, dict | list):
        items = data.values() if isinstance(data, dict) else data
        return {path: text for item in items for path, text in paths_as_written(item).items()}
    is_whole = isinstance(data, str) and "\0" not in data and os.path.isabs(os.path.expanduser(data))
    return {locate_in(Path(), data): data} if is_whole else {}


def locate(value: Any, info: ValidationInfo) -> Path:
    if not isinstance(value, str) or "\0" in value:
        raise problem("must be a path")
    context = info.context or {}
    path = locate_in(context.get("folder", Path.cwd()), value)
    # A run folder may have been moved away from its inputs. Their hashes decide whether these are the same files.
    nearby = Path(os.environ.get(CWD_VARIABLE, ""), path.name).absolute()
    return nearby if context.get("pinned") and not os.path.exists(path) and os.path.exists(nearby) else path


def portable(path: Path, info: SerializationInfo) -> str:
    """A path for the record. One that was written whole stays so, and holds wherever the run folder goes.

    Any other is from the run folder or from ~, whichever tells less about this machine.
    """
    context = info.context or {}
    folder = context.get("folder")
    if folder is None:
        return str(path)
    if path.is_relative_to(folder):
        return path.relative_to(folder).as_posix()
    if path in context.get("whole", {}):
        return str(context["whole"][path])
    if path.is_relative_to(Path.home()) and not folder.is_relative_to(Path.home()):
        return f"~/{path.relative_to(Path.home()).as_posix()}"
    return Path(os.path.relpath(path, folder)).as_posix()


def _distinct(values: list[T]) -> list[T]:
    if any(value in values[:n] for n, value in enumerate(values)):
        raise problem("a value is listed twice")
    return values


Text = Annotated[str, BeforeValidator(_text)]
Name = Annotated[Text, Field(max_length=200), AfterValidator(_one_line)]
Fact = Annotated[Any, BeforeValidator(_fact)]
Count = Annotated[int, Field(ge=1, le=10_000_000)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, BeforeValidator(_seconds), PlainSerializer(lambda seconds: f"{seconds:.12g}s")]
Duration = Annotated[Seconds, Field(gt=0, le=7 * 86400)]
LocalPath = Annotated[Path, BeforeValidator(locate), PlainSerializer(portable)]
Grid = Annotated[
    list[T],
    Field(min_length=1, max_length=200),
    BeforeValidator(lambda value: list(value) if isinstance(value, list | tuple) else [value]),
    AfterValidator(_distinct),
]
