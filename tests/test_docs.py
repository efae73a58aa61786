import re
from pathlib import Path

import pytest

import capskit

ROOT = Path(__file__).parents[1]
SNIPPETS = [
    pytest.param(code, id=f"{page.name}-{index}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.parametrize("code", SNIPPETS)
def test_every_snippet_runs(code):
    exec(code, {"__name__": "__main__"})


def test_every_setting_is_documented():
    page = "".join(
        (ROOT / f"docs/{name}.md").read_text() for name in ("commands", "autoencoders", "own-data")
    )
    settings = {name for each in capskit.info()["models"].values() for name in each}
    assert not {name for name in settings if f"`{name}`" not in page}
