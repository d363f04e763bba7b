"""A pinned tool as a function."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NoReturn

from skillcell.base import steps
from skillcell.base.errors import ManifestBindingDriftError
from skillcell.base.steps import Steps
from skillcell.cells.slots import Slot
from skillcell.live.dispatch import Arguments, Dispatcher


class PinnedTool:
    """One tool of one digest. Call it with keyword arguments."""

    __slots__ = ("_dispatcher", "_slot", "_tool", "implementation", "name")
    name: str
    implementation: str
    _dispatcher: Dispatcher
    _slot: Slot
    _tool: str

    def __init__(self, dispatcher: Dispatcher, slot: Slot, tool: str) -> None:
        pin = dispatcher.pin
        values = (dispatcher, slot, tool, pin.examination.tools[tool], pin.admission.exposed[tool])
        for field, value in zip(self.__slots__, values, strict=True):
            object.__setattr__(self, field, value)

    def __setattr__(self, *_: object) -> NoReturn:
        raise AttributeError("a pinned tool cannot be changed")

    __delattr__ = __setattr__

    def __call__(self, /, **arguments: Any) -> Any:
        return steps.run(self._steps(arguments))

    def _steps(self, arguments: Arguments) -> Steps[Any]:
        if self._dispatcher.successor:
            raise ManifestBindingDriftError(
                f"{self.name} was pinned to bytes that a reload has replaced. Take it from `tools` again."
            )
        return self._dispatcher.call(self._slot, self._tool, arguments, None)

    def __repr__(self) -> str:
        return f"<PinnedTool {self.name} {self.implementation}>"


def pinned_tools(dispatcher: Dispatcher, slot: Slot) -> Mapping[str, PinnedTool]:
    return MappingProxyType(
        {tool: PinnedTool(dispatcher, slot, tool) for tool in dispatcher.pin.examination.tools}
    )
