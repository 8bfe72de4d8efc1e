"""What a run has used of its budget. The same rule counts rows as they come, and the rows of earlier attempts."""

import math

from msgspec import Struct

from bench_core import metrics
from bench_core.study.model import Budget
from bench_core.study.targets import Target

Tokens = tuple[int, int]  # in and out
_REFUSED = ("connect_error", "http_error", "rate_limited", "redirect", "overflow")


def billed(status: str, counted: tuple[int | None, int | None], asked: tuple[int | None, int | None]) -> Tokens:
    """Input and output tokens of a request. One that broke off may have been billed in full."""
    if status in _REFUSED:
        return 0, 0
    return counted[0] or asked[0] or 0, (counted[1] if status == "ok" else asked[1]) or 0


class Spend(Struct):
    tokens: int = 0
    cost: float = 0.0

    def add(self, target: Target, tokens: Tokens = (0, 0), seconds: float = 0, cached: Tokens = (0, 0)) -> None:
        """`cached` is those of the input that were read from the cache, and written to it."""
        self.tokens += sum(tokens)
        self.cost += metrics.cost(target, *tokens, seconds, *cached) or 0

    def would_pass(self, budget: Budget, target: Target, tokens: Tokens) -> bool:
        """Whether one more such request would be over the budget."""
        after = Spend(self.tokens, self.cost)
        after.add(target, tokens)
        return after.tokens > (budget.tokens or math.inf) or after.cost > (budget.cost or math.inf)
