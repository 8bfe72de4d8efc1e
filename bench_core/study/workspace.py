"""Finds notebooks and params: in the user's workspace first, then the copies that come with benchbook."""

import shutil
from pathlib import Path

from bench_core.errors import BadInput, suggest

_PACKAGE = Path(__file__).parent.parent
# A wheel holds them inside the package; in a checkout they are beside it.
SHIPPED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


def root(start: Path | None = None) -> Path:
    """The nearest folder, from `start` upwards, that holds params/; else `start` itself."""
    start = start or Path.cwd()
    marks = ("params/studies", "params/families")
    return next((at for at in (start, *start.parents) if any((at / mark).is_dir() for mark in marks)), start)


def find(kind: str, name: str, near: Path) -> Path:
    """A file of params/studies, params/families or notebooks, by its name or by a path from `near`."""
    suffixes = (".ipynb",) if kind == "notebooks" else (".yaml", ".yml")
    path = near / Path(name).expanduser()
    if path.suffix.lower() in suffixes or path.is_file():
        if not path.is_file():
            raise BadInput(f"there is no file {name}")
        return path.absolute()
    folders = [base / kind for base in (root(near), root(), SHIPPED)]
    known = {file.stem: file for folder in reversed(folders) for end in suffixes for file in folder.glob(f"*{end}")}
    if name not in known:
        raise BadInput(f"'{name}' is not in {kind}/; {suggest(name, known)}")
    return known[name]


def init(folder: Path) -> tuple[list[Path], list[Path]]:
    """Copies the notebooks and params into `folder`. Returns the files written and the files left alone."""
    written: list[Path] = []
    kept: list[Path] = []
    for source in sorted([*SHIPPED.glob("notebooks/*.ipynb"), *SHIPPED.glob("params/*/*.yaml")]):
        copy = folder / source.relative_to(SHIPPED)
        if copy.exists() or copy.is_symlink():
            kept.append(copy)
        else:
            copy.parent.mkdir(parents=True, exist_ok=True)
            written.append(Path(shutil.copyfile(source, copy)))
    return written, kept
