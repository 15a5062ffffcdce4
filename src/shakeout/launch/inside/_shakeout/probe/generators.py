"""The global generators of `random` and NumPy: their state, and who last seeded them."""

import base64
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any


@dataclass(frozen=True)
class Seeding:
    """A call of `seed` with a value."""

    seed: int | None  # None for any other kind of value
    file: str
    line: int


class GlobalGenerator:
    def __init__(
        self,
        module: Any,
        seed: int,
        entropy: Callable[[], int],
        on_draw: Callable[["GlobalGenerator"], None],
    ) -> None:
        """`entropy` stands in for the system's. `on_draw` is called before `seeding` changes."""
        self.name: str = module.__name__
        self.seeding: Seeding | None = None
        self.inherited: Seeding | None = None  # the one in force when the test's own code began
        self._on_draw = on_draw
        is_numpy = self.name != "random"
        getter, setter = ("get_state", "set_state") if is_numpy else ("getstate", "setstate")
        self._seed, self._get, self._set = (
            module.seed,
            *(getattr(module, n) for n in (getter, setter)),
        )

        def reseed(*args: Any, **options: Any) -> None:
            self.note_draws()
            value = args[0] if args else options.get("a", options.get("seed"))
            if value is None:
                self.leave_to_chance(entropy())
                return
            self._seed(*args, **options)
            caller = _own_code(sys._getframe(1))
            number = value if type(value) is int else None
            self.seeding = Seeding(number, caller.f_code.co_filename, caller.f_lineno)
            self._noted = self._state()

        def restore(state: Any) -> None:
            # Hypothesis and careful tests seed, draw, and then put back what they found.
            self.note_draws()
            self._set(state)
            self.seeding, self._noted = self.inherited, self._state()

        module.seed = reseed
        setattr(module, setter, restore)
        self.leave_to_chance(seed)

    def leave_to_chance(self, seed: int) -> None:
        self._seed(seed)
        self.seeding, self._noted = None, self._state()

    def note_draws(self) -> None:
        before, self._noted = self._noted, self._state()
        if before != self._noted:
            self._on_draw(self)

    def saved(self) -> str:
        return base64.b64encode(pickle.dumps(self._get())).decode()

    def load(self, saved: str) -> None:
        self._set(pickle.loads(base64.b64decode(saved)))
        self._noted = self._state()

    def _state(self) -> object:
        state = self._get()
        return state if self.name == "random" else pickle.dumps(state)  # it holds an array


def _own_code(caller: FrameType) -> FrameType:
    """The line to mend is the project's, also where it has a library do the seeding."""
    frame: FrameType | None = caller
    while frame and "-packages" in frame.f_code.co_filename:
        frame = frame.f_back
    return frame if frame and not frame.f_code.co_filename.startswith("<") else caller
