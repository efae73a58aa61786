"""The controls of a scene in Firefox. Playwright cannot drive a stock build, but Marionette can."""

import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from samples import draw_bars

import capskit


@pytest.fixture
def firefox(tmp_path):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("the report page was not tested in Firefox: install firefox-esr")
    from marionette_driver.marionette import Marionette

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (profile := tmp_path / "profile").mkdir()
    (profile / "user.js").write_text(f'user_pref("marionette.port", {port});')
    process = subprocess.Popen([program, "--headless", "--marionette", "--profile", profile])
    try:
        client = Marionette("127.0.0.1", port)
        client.raise_for_port(timeout=120)
        client.start_session()
        yield client
        client.delete_session()
    finally:
        process.terminate()
        process.wait()


def test_tab_stops_and_the_drag(run_of, firefox):
    from marionette_driver.keys import Keys

    def find(selector):
        return firefox.find_element("css selector", selector)

    def press(key):
        firefox.actions.sequence("key", "keyboard").send_keys(key).perform()

    def mouse():
        return firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})

    model = capskit.load(run_of("geometric"))
    model.threshold.zero_()  # so that a model which has hardly trained finds some objects
    firefox.navigate(Path(capskit.report(model, data=draw_bars(12, 1))["path"]).resolve().as_uri())
    firefox.execute_script("arguments[0].focus()", [find("#scenes .picker input")])
    press(Keys.TAB)
    press(Keys.ARROW_RIGHT)
    assert " scores " in find("#scenes .readout").text
    press(Keys.TAB)
    assert firefox.execute_script("return document.activeElement.name") == "turn"
    assert len(firefox.find_elements("css selector", "#scenes tr.chosen")) == 1

    slider, values = find("#scenes [name=step]"), []
    firefox.execute_script("arguments[0].scrollIntoView({block: 'center'})", [slider])
    box = slider.rect
    reach = int(box["width"] / 2)
    mouse().pointer_move(reach - 4, 0, origin=slider).pointer_down().perform()
    for across in range(reach, -reach - 1, -reach // 5):
        mouse().pointer_move(across, 0, origin=slider).perform()
        values.append(int(slider.get_property("value")))
        assert slider.rect == box
    assert (values, values[0] > 0, values[-1]) == (sorted(values, reverse=True), True, 0)
