"""One section of the page."""

from typing import Any, NamedTuple


class Section(NamedTuple):
    name: str
    title: str
    template: str
    values: dict[str, Any]
