"""The shapes of load: when requests leave. Each is one module, and nothing else asks which shape a load is."""

from typing import get_args

from bench_core.shapes.closed import Closed
from bench_core.shapes.load import Load
from bench_core.shapes.open import Open
from bench_core.shapes.rounds import Rounds
from bench_core.shapes.users import Users

AnyLoad = Rounds | Closed | Open | Users
SHAPES: dict[str, type[Load]] = {str(shape.__struct_config__.tag): shape for shape in get_args(AnyLoad)}
