import re
import shlex
from pathlib import Path

import pytest
from PIL import Image
from samples import draw_bars, write_pictures

import capskit
from capskit.data.datasets.builtin import BUILT_IN
from capskit.data.sources import read_data

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BRIEFLY = {
    **{name: ["--epochs", 1] for name in ("train", "compare", "reproduce")},
    "bench": ["--batch-size", 2, "--repeats", 1],
}


def snippets(language):
    return [
        pytest.param(code, id=f"{page.name}-{index}")
        for page in PAGES
        for index, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


@pytest.mark.parametrize("code", snippets("python"))
def test_every_program_runs(code):
    exec(code, {"__name__": "__main__"})


@pytest.mark.parametrize("code", snippets("sh"))
def test_every_command_runs(code, bars, command, monkeypatch):
    """On tiny data, for one epoch, and in one process. The targets of make must only exist."""
    monkeypatch.setitem(BUILT_IN, "mnist", lambda: read_data(bars))
    write_pictures("photos", 45)
    Path("crops").symlink_to("photos")
    for name in ("seven.png", "scene.png", "new.jpg"):
        Image.fromarray(draw_bars(1, 0)[0][0]).save(name)
    rows = [f"a {word} film no {n},{word}" for n in range(40) for word in ("good", "bad")]
    Path("reviews.csv").write_text("\n".join(["text,label", *rows]))
    for words in filter(None, (shlex.split(line, comments=True) for line in code.splitlines())):
        if words[0] == "make":
            assert re.search(f"^{words[1]}:", (ROOT / "Makefile").read_text(), re.M)
            continue
        line = words[words.index("capskit") + 1 :]
        status, _, err = command(*line, *BRIEFLY.get(line[0], []))
        assert status == 0, err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall("^#+ (.*)", path.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_every_setting_is_documented():
    page = "".join(each.read_text() for each in PAGES)
    settings = {name for each in capskit.info()["models"].values() for name in each}
    assert not {name for name in settings if f"`{name}`" not in page}
