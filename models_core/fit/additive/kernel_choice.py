"""Chooses between the compiled loops and NumPy's. The two agree exactly, so only the time differs.

Compiling takes seconds, which a small fit should not wait for. So a process uses NumPy until that
has cost it about as long as compiling would.
"""

from importlib import import_module
from types import ModuleType

PATIENCE_CELLS = 1 << 28
LARGEST_CALL_CELLS = 1 << 22
"""NumPy holds two numbers for each cell that a call visits."""


class KernelChoice:
    def __init__(self) -> None:
        self._cells_left = PATIENCE_CELLS

    def for_cells(self, cells: int) -> ModuleType:
        """The loops for a call that visits so many cells."""
        self._cells_left -= cells
        if cells > LARGEST_CALL_CELLS:
            self.compile_from_now_on()
        name = "plain_kernels" if self._cells_left > 0 else "kernels"
        return import_module(f"{__package__}.{name}")

    def compile_from_now_on(self) -> None:
        self._cells_left = 0


KERNELS = KernelChoice()
