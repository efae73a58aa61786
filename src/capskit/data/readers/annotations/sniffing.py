"""A glance at a file, which shows its format without the cost of reading it."""

from capskit.data.readers.tree import DAMAGE, Tree


def first_bytes(tree: Tree, name: str, count: int = 4096) -> bytes:
    """Without the zeros of UTF-16. A file that cannot be opened has none."""
    try:
        with tree.open(name) as file:
            return file.read(count).replace(b"\0", b"")
    except DAMAGE:
        return b""
