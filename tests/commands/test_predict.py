import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import draw_bars

import capskit
from capskit.cli import predictions


@pytest.fixture
def photos():
    """Larger than the training images, and in colour. Their labels are 3, 5 and 10."""
    Path("photos").mkdir()
    for index, image in enumerate(draw_bars(3, 8)[0]):
        Image.fromarray(image).convert("RGB").resize((150, 100)).save(f"photos/{index}.jpg")
    return "photos"


def test_files_get_the_training_preprocessing_and_keep_their_order(trained, photos, command):
    status, out, err = command("predict", trained, "photos/2.jpg", photos, "--json")
    lines = [json.loads(line) for line in out.splitlines()]
    assert (status, err) == (0, "")
    assert [line["input"] for line in lines] == [f"photos/{index}.jpg" for index in (2, 0, 1, 2)]
    assert [line["label"] for line in lines] == ["10", "3", "5", "10"]
    assert lines == capskit.predict(trained, ["photos/2.jpg", Path(photos)])
    assert list(lines[0]) == ["input", "label", "scores"]


def test_csv_has_a_column_for_each_score_and_pose_entry(trained, photos, command):
    row = next(csv.DictReader(io.StringIO(command("predict", trained, photos, "--poses")[1])))
    (result, *_) = capskit.predict(trained, photos, poses=True)
    assert len(row) == 2 + 3 + 3 * 4
    assert (row["input"], row["label"]) == ("photos/0.jpg", "3")
    assert float(row["pose_5_2"]) == pytest.approx(result["poses"]["5"][2], abs=1e-6)
    assert float(row["score_5"]) == pytest.approx(np.linalg.norm(result["poses"]["5"]), abs=1e-6)


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("=1+1.png", "'=1+1.png"),
        ("@x", "'@x"),
        ("-1", "-1"),
        ('a,"b" [red]é', 'a,"b" [red]é'),
        ("\x1b[2J\udcff", r"\x1b[2J\udcff"),
    ],
)
def test_text_stays_text_in_csv(text, cell, capsys):
    predictions.show([{"input": text, "label": text, "scores": {"a": 1}}], as_json=False)
    assert list(csv.reader(io.StringIO(capsys.readouterr().out)))[1][:2] == [cell, cell]


def test_inverted_and_blank_images_get_a_warning(trained, command):
    Image.fromarray(255 - draw_bars(1, 8)[0][0]).save("inverted.png")
    Image.new("RGBA", (9, 9)).save("clear.png")
    status, _, err = command("predict", trained, "inverted.png", "clear.png")
    assert status == 0
    assert "inverted.png lacks the dark background" in err
    assert "clear.png is blank" in err


def test_a_model_without_capsules_has_no_poses(photos, command):
    status, out, err = command(
        "predict", Path(__file__).parents[1] / "golden/cnn", photos, "--poses"
    )
    assert (status, out) == (2, "")
    assert "no poses" in err
