"""The page, in a real browser."""

import numpy as np
import pytest
import torch
from samples import TINY, TINY_SEQUENCE, draw_bars, write_pictures

import capskit
from capskit.inputs.tiles import colours_of
from capskit.reporting.findings import decoding, parts, routes
from capskit.reporting.page import decoder
from capskit.reporting.report_data import ReportData

CLASSIFIER = "learning classes probabilities mistakes evidence"
ROUTED, DECODED = f"{CLASSIFIER} routing capsules", f"{CLASSIFIER} decoder poses routing capsules"
SECTIONS = {
    "compact": DECODED,
    "compact stacked": ROUTED,
    "compact 200 classes": DECODED,
    "compact several labels": DECODED,
    "compact volumes": DECODED,
    "compact signals": DECODED,
    "cnn": CLASSIFIER,
    "matrix-small": ROUTED,
    "sequence": ROUTED,
    "sequence text": ROUTED,
    "scae": "learning templates parts objects clusters",
    "parts": "learning templates parts inference prior",
    "constellation": "learning objects",
    "geometric": "learning found scenes classes probabilities mistakes",
    "cnn-detector": "learning found scenes classes probabilities mistakes",
}
HOSTILE = ["</script><script>alert(1)</script>", '"><img src=x onerror=alert(2)>', "{{7*7}} $a^$"]


def drawn(canvas, planes=3):
    """`(planes, H, W)`, from 0 to 255."""
    height, pixels = canvas.evaluate(
        """shown => {
            const copy = new OffscreenCanvas(shown.width, shown.height).getContext("2d");
            copy.drawImage(shown, 0, 0);
            const { data } = copy.getImageData(0, 0, shown.width, shown.height);
            return [shown.height, data.join(" ")];
        }"""
    )
    return (
        torch.tensor(list(map(int, pixels.split()))).view(height, -1, 4).permute(2, 0, 1)[:planes]
    )


def assert_shows(canvas, image, levels=0.6):
    assert (drawn(canvas) - 255 * image).abs().max() <= levels


@pytest.mark.parametrize("kind", SECTIONS)
def test_every_kind_of_page_works_on_a_phone(kind, run_of, visit):
    page = visit(run_of(kind), width=360)
    assert (
        page.locator("section").evaluate_all("all => all.map(s => s.id)") == SECTIONS[kind].split()
    )
    assert not page.locator(".note").count()
    for picker in page.locator(".picker").all():
        picker.locator("label").last.click()
    for choice in page.locator("select:visible").all():
        choice.select_option(index=0)
    for slider in page.locator(".controls input:visible").all():
        slider.press("Home")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


@pytest.mark.parametrize(
    ("room", "stride", "levels"), [(10**6, 1, 0.6), (10**4, 1, 3), (3000, 2, 3)]
)
def test_a_moved_slider_draws_what_the_decoder_draws(
    room, stride, levels, run_of, visit, monkeypatch
):
    monkeypatch.setattr(decoder, "MOST_BYTES", room)
    run = run_of("compact")
    page, model = visit(run), capskit.load(run)
    canvas = page.locator("#poses .view canvas")
    page.locator("#poses .picker input:checked").press("ArrowRight")
    before = drawn(canvas)
    page.get_by_label("Dimension 2").press("End")
    page.get_by_label("Dimension 0").fill("-0.2")

    report_data = ReportData.read(run)
    output = model(report_data.input([*report_data.examples_to_show(14, 4)][1]))
    moved = output.pose + torch.tensor([-0.2, 0, decoding.reach_of(report_data), 0])
    expected = model.decoder(moved, output.scores.argmax(1))[0, :, ::stride, ::stride]
    assert (before - 255 * expected).abs().max() > levels
    assert_shows(canvas, expected, levels)
    assert ("coarser copy" in page.inner_text("#poses")) == (levels > 1)
    page.get_by_role("button", name="Reset").press("Enter")
    assert torch.equal(drawn(canvas), before)


@pytest.mark.parametrize("kind", ["scae", "scae everywhere", "parts"])
def test_parts_are_drawn_as_the_renderer_draws_them(kind, run_of, visit):
    page, drawing = visit(run_of(kind)), parts.drawing(ReportData.read(run_of(kind)), 1)
    canvas, presence = page.locator("#parts .view canvas"), drawing.scene.presence
    page.get_by_label("Least presence").fill("0")
    assert_shows(canvas, drawing.draw(tints=colours_of(torch.arange(3)[None]))[0], 1)
    if drawing.owners is not None:
        page.select_option("#parts select", "object")
        assert_shows(canvas, drawing.draw(tints=colours_of(drawing.owners))[0], 1)
    page.select_option("#parts select", "none")
    model = capskit.load(run_of(kind))
    assert_shows(canvas, model(ReportData.read(run_of(kind)).inputs(1)).reconstruction[0], 1)
    page.locator("[name=count]").press("ArrowLeft")
    assert_shows(
        canvas, drawing.draw(presence.argsort(descending=True, stable=True).argsort() < 2)[0], 1
    )


def test_stepping_through_the_iterations_recolours_the_words(visit):
    texts = [f"a {['good', 'bad'][n % 2]} film no {n}" for n in range(60)]
    capskit.train((texts, ["up", "down"] * 30), out="run", epochs=15, set=TINY_SEQUENCE)
    page = visit("run")
    words = page.locator(".parents figure").first.locator(".words span")

    def opacities():
        colours = words.evaluate_all("all => all.map(word => word.style.background)")
        return torch.tensor([float(each.rstrip(")").split(",")[3]) for each in colours])

    first = next(iter((report_data := ReportData.read("run")).examples_to_show(14, 4)))
    [layer] = routes.explain(report_data, first).layers
    expected = 0.65 * (layer.parents[0].shares[-1, 0] - 1).abs() / layer.reach
    assert words.all_inner_texts() == report_data.sample.examples.names[first].split()
    torch.testing.assert_close(opacities(), expected, atol=0.02, rtol=0)
    assert expected.max() > 0.05
    page.get_by_label("Iteration").press("Home")
    assert not opacities().any()


def test_each_layer_lays_its_couplings_over_the_image_and_the_tree_is_drawn(run_of, visit):
    page, report_data = visit(run_of("matrix-small")), ReportData.read(run_of("matrix-small"))
    page.locator("#routing .picker label").last.click()
    layers, tree = routes.explain(report_data, [*report_data.examples_to_show(14, 4)][-1])
    for index, layer in enumerate(layers):
        page.select_option("#routing select", str(index))
        assert page.locator(".parents bdi").all_inner_texts() == [p.name for p in layer.parents]
        ys, xs = ((240 * (torch.tensor(e[:-1]) + torch.tensor(e[1:]))).long() for e in layer[1:3])
        found = drawn(page.locator(".parents canvas").first, 4)[3, ys][:, xs] / 255
        expected = 0.85 * (layer.parents[0].shares[-1] - 1).abs() / layer.reach
        torch.testing.assert_close(found, expected, atol=0.025, rtol=0)
        assert expected.max() > 0.03

    def names(node):
        return [node.name, *(name for child in node.children for name in names(child))]

    assert page.locator(".tree bdi").all_inner_texts() == names(tree)
    assert page.locator(".tree .frame").count() == len(names(tree)) - 1


def test_two_classes_get_a_table_and_200_the_worst_first(run_of, visit):
    page = visit(run_of("cnn"))
    cells = page.locator(".confusion .right, .confusion .wrong").all_inner_texts()
    assert (len(cells), sum(int(cell or 0) for cell in cells)) == (4, 6)
    page = visit(run_of("compact 200 classes"))
    recalls = page.locator("#classes .figures td:nth-of-type(3)").all_inner_texts()
    assert len(recalls) == 200
    assert recalls == sorted(recalls, key=lambda each: float(each[:-1]))
    assert page.locator("#classes").bounding_box()["height"] < 1000
    assert page.locator(".parents figure").count() == 10


def test_the_users_words_stay_text(visit):
    rng = np.random.default_rng(0)
    texts = [f"{HOSTILE[n % 2]} {n}" for n in range(60)]
    capskit.train((texts, rng.choice(HOSTILE, 60)), out="<b>run", epochs=1, set=TINY_SEQUENCE)
    page = visit("<b>run")
    assert page.inner_text("h1") == "<b>run"
    assert set(page.locator(".parents bdi").all_text_contents()) == set(HOSTILE)
    assert set(page.locator("#mistakes q").all_text_contents()) & set(texts)

    for index, path in enumerate(write_pictures("pictures", 60, names=("<i>a", "&amp;", "c'\""))):
        path.rename(path.parent.with_name(["<i>a", "&amp;"][index % 2]) / f'"><b>{index}\u202e.png')
    capskit.train("pictures", out="run", epochs=1, set=TINY | {"validation": 0.5})
    page = visit("run")
    names = page.locator("#mistakes .file").all_text_contents()
    assert names
    assert all('/"><b>' in name and name.endswith("\\u202e.png") for name in names)
    assert not page.locator("#mistakes b, bdi *").count()


def test_an_unfinished_autoencoder_gives_what_it_can(visit):
    def interrupt(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        capskit.train(draw_bars(60, 0), model="scae", out="run", epochs=9, progress=interrupt)
    page = visit("run")
    assert "unfinished" in page.inner_text("header")
    assert page.locator("#templates img").count() == 24
    assert visit("run", data=draw_bars(9, 1)).locator("#parts canvas").count() > 0
