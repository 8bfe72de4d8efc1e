"""What every scenario has. Its fields are its notebook's parameters, and it gives the recipe of each point."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from msgspec import structs
from pydantic import Field, ValidationInfo, model_validator

from bench_core.study.fields import (
    Duration,
    Grid,
    LocalPath,
    Name,
    Strict,
    refuse_keys,
    refuse_reserved,
)
from bench_core.study.recipe import Recipe

# Set by the study, not in the notebook's parameters cell.
STUDY_ONLY = ("notebook", "source", "families", "parameters", "written")
MAIN = "main"  # the label of a load that runs alone


class Scenario(Strict):
    notebook: str
    name: Name
    source: LocalPath | None = None  # a notebook of the user's own, run in place of ours
    parameters: dict[str, Any] = {}  # what that notebook declares beyond our parameters
    families: Grid[Name] | None = None
    targets: Grid[Name] | None = None
    sampling: Grid[dict[str, Any]] = [{"temperature": 0}]
    timeout: Duration = 120.0
    client: Literal["fast", "openai"] = "fast"
    stream: bool = True
    restart: Literal["never", "each_repeat"] = "never"
    spread: Duration | None = None
    workers: Annotated[int, Field(ge=1, le=256)] = 1
    cluster: Name | None = None
    store_text: bool = False

    @model_validator(mode="after")
    def _sends_nothing_forbidden(self, info: ValidationInfo) -> Self:
        refuse_keys(self.model_dump(mode="json"), info)
        for setting in self.sampling:
            refuse_reserved(setting, "sampling")
        return self

    def axes(self) -> dict[str, list[Any]]:
        """The levels of each axis of the grid. Each combination is a point."""
        values = self.model_dump(mode="json")
        names = ["input_tokens", "output_tokens", "sampling", "shared_tokens", "concurrency"]
        axes = {name: values[name] for name in names if name in values}
        if "prompts" in self.files():
            axes.pop("input_tokens", None)
        return axes

    def recipe(self, *arguments: Any, **levels: Any) -> Recipe:
        """What is sent at these levels of the axes. `sampling` is applied for it."""
        raise NotImplementedError

    def recipe_at(self, levels: dict[str, Any]) -> Recipe:
        """The recipe, with the parameters that every scenario has."""
        return structs.replace(
            self.recipe(**{name: level for name, level in levels.items() if name != "sampling"}),
            prompt_column=getattr(self, "prompt_column", None),
            answer_column=getattr(self, "answer_column", None),
            timeout_s=self.timeout,
            client=self.client,
            stream=self.stream,
            restarts=self.restart == "each_repeat",
            spread_s=self.spread,
            workers=self.workers,
            cluster=self.cluster,
            store_text=self.store_text,
        )

    def idle_keys(self) -> dict[str, str]:
        """The keys that the others leave with no effect, each with the reason."""
        return {"input_tokens": "the prompts bring their own lengths"} if "prompts" in self.files() else {}

    def files(self) -> dict[str, Path]:
        """The input files, by the `text` of the loads that read them."""
        return {name: path for name in ("prompts", "trace") if (path := getattr(self, name, None))}
