"""A loader's tools in the shapes of agent frameworks. Each module needs the extra of its own name."""

from collections.abc import Iterator
from contextlib import contextmanager

from skillcell.api.aio import AsyncLoader
from skillcell.api.loader import Loader
from skillcell.api.toolbox import Conversation, Toolbox

__all__ = ["Conversation", "Source", "Toolbox"]

Source = Loader | AsyncLoader | Toolbox


def toolbox_of(source: Source) -> Toolbox:
    return source if isinstance(source, Toolbox) else Toolbox(source)


@contextmanager
def needs(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{error}. Install it with: pip install 'skillcell[{extra}]'") from error
