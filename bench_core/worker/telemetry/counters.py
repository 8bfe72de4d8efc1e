"""The server's own counters, read before and after each block: a witness that owes nothing to the replies."""

import asyncio
from collections.abc import Callable
from time import perf_counter

from bench_core.record.schema import Counted

SETTLE_S = 12.0  # some servers refresh their counters only every ten seconds
_POLL_S = 0.1
Reading = dict[str, float]


class Counters:
    def __init__(self, read: Callable[[], Reading]) -> None:
        self._read = read
        self._before: Reading = {}
        self._owed: Reading = {}
        self._patience_s = SETTLE_S

    async def begin(self) -> None:
        self._before = await asyncio.to_thread(self._read)

    async def end(self, ours: Reading) -> Counted | None:
        """Waits until the counters hold what we are sure to have used. None if the server has none."""
        if not self._before:
            return None
        deadline = perf_counter() + self._patience_s
        while True:
            after = await asyncio.to_thread(self._read)
            change = {name: after[name] - value for name, value in self._before.items() if name in after}
            if not change or min(change.values()) < 0:  # it went away, or was restarted
                return None
            # llama-server prints six digits, so a large counter is rounded.
            rounding = {name: after[name] * 1e-5 if after[name] >= 1e6 else 0 for name in change}
            owed = {name: ours[name] - change[name] - rounding[name] for name in ours.keys() & change}
            owed = {name: amount for name, amount in owed.items() if amount > 0.01 * ours[name]}
            if not owed or perf_counter() >= deadline:
                break
            await asyncio.sleep(_POLL_S)
        if owed:  # they will not catch up in time, so no later block waits for them
            self._patience_s = 0
        allowed = {name: rounding[name] + self._owed.get(name, 0) for name in change}
        self._owed = {
            name: max(self._owed.get(name, 0) + ours[name] - change[name], 0) for name in ours.keys() & change
        }
        return Counted(change=change, allowed={name: amount for name, amount in allowed.items() if amount})
