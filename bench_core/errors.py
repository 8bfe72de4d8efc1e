"""The failures that a user can fix. They are shown as a message, never as a traceback."""

import difflib
import functools
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_MADE = ("plan", "runs", "page", "article")
_SCROLL_HERE = "setTimeout(() => element.scrollIntoView({block: 'center'}), 700)"


class Explained(Exception):
    """A failure whose message says all there is to say."""

    exit_status = 1

    def _render_traceback_(self) -> list[str]:
        """IPython's hook: a notebook shows the message alone."""
        return [str(self)]


class BadInput(Explained):
    """Something is wrong with what the user gave, and nothing was sent."""

    exit_status = 2


class Damaged(Explained):
    """A sealed run is no longer what was measured."""

    exit_status = 3


class Unavailable(Explained):
    """One target cannot be measured. It becomes a skipped row, and the others still run."""


def suggest(word: object, known: Iterable[str]) -> str:
    """The fix for a name that is not among the known ones."""
    names = sorted(known)
    close = difflib.get_close_matches(str(word).lower(), names, n=1)
    return f"did you mean '{close[0]}'?" if close else f"choose from: {', '.join(names)}"


class NotMade:
    """Stands for what a failed cell did not make. Any use of it repeats that cell's message, and no other."""

    def __init__(self, error: Explained) -> None:
        self._message = str(error)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise BadInput(self._message)

    def __repr__(self) -> str:
        return self._message


def _show_error(shell: Any, kind: type, error: Exception, traceback: Any, tb_offset: int | None = None) -> None:
    """While there are no runs, an error such as a missing name most likely follows from the first failure."""
    if isinstance(runs := shell.user_ns.get("runs"), NotMade) and not isinstance(error, Explained):
        error = BadInput(f"{runs!r} (Then this cell failed with {error!r}.)")
    shell.showtraceback((type(error), error, traceback), tb_offset=tb_offset)


def stops_the_notebook(function: Callable[P, T]) -> Callable[P, T]:
    """JupyterLab's Run All may go on after an error, into cells that use what it did not make."""

    @functools.wraps(function)
    def guarded(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return function(*arguments, **options)
        except Explained as error:
            shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
            names: dict[str, Any] = shell.user_ns if shell else {}
            names |= {name: NotMade(error) for name in _MADE if names.get(name, 0) is None}
            if shell:
                shell.set_custom_exc((Exception,), _show_error)
            if shell and "JPY_SESSION_NAME" in os.environ:  # Run All has scrolled to the end, away from the message
                sys.modules["IPython"].display.display({"application/javascript": _SCROLL_HERE}, raw=True)
            raise

    return guarded
