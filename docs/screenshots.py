"""Takes the manual's pictures from the reports in a folder of runs: make screenshots"""

import shutil
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

IMAGES = Path(__file__).parent / "images"
SHOTS = {"poses": ("compact", 3), "routing": ("matrix-small", 3)}  # the run, and the example

IMAGES.mkdir(exist_ok=True)
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    for section, (run, example) in SHOTS.items():
        page = browser.new_page(viewport={"width": 1120, "height": 800})
        page.goto(Path(sys.argv[1], run, "report.html").resolve().as_uri())
        page.add_style_tag(content="section { margin: 0 -20px; padding: 20px; border: 0 }")
        page.locator(f"#{section} .picker label").nth(example).click()
        if section == "poses":
            page.get_by_label("Dimension 1", exact=True).fill("0.3")
        page.locator(f"#{section}").screenshot(path=(path := IMAGES / f"{section}.png"))
        Image.open(path).convert("RGB").save(path, optimize=True)
