import functools
import gzip
import hashlib
import http.server
import io
import shutil
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from samples import write_bars, write_norb

from capskit import CapskitError
from capskit.data.datasets import builtin, downloads
from capskit.data.datasets.downloads import Download, cache_folder
from capskit.data.sources import read_data


def write_cifar(path):
    """Each batch has one image of the class of its number, which is red in its top row."""
    with tarfile.open(path, "w:gz") as archive:
        for label, name in enumerate(["test_batch", *(f"data_batch_{n}" for n in range(1, 6))]):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            member.size = 3073
            archive.addfile(member, io.BytesIO(bytes([label, *[255] * 32]).ljust(3073, b"\0")))
    return path.read_bytes()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Both data sets come from a loopback server, whose first address lacks them."""
    folder = write_bars(tmp_path / "served")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    base = f"http://127.0.0.1:{server.server_port}"
    sums = {
        name: hashlib.sha256(gzip.decompress((folder / f"{name}.gz").read_bytes())).hexdigest()
        for name in builtin.MNIST.sums
    }
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "_PAUSES", (0, 0, 0))
    for constant, name in (("MNIST", "mnist"), ("FASHION_MNIST", "fashion-mnist")):
        download = Download(name, (f"{base}/absent/", f"{base}/served/"), sums)
        monkeypatch.setattr(builtin, constant, download)

    packed = hashlib.sha256(write_cifar(folder / "cifar-10-binary.tar.gz")).hexdigest()
    cifar = Download("cifar10", (f"{base}/served/",), {"cifar-10-binary.tar": packed}, True)
    monkeypatch.setattr(builtin, "CIFAR10", cifar)

    def stop():
        server.shutdown()
        server.server_close()

    yield folder, stop
    stop()


def test_a_download_is_cached_and_then_works_offline(served, tmp_path):
    assert len(read_data("mnist")["train"]) == 150
    assert len(list((tmp_path / "cache" / "mnist").iterdir())) == 4
    served[1]()
    assert len(read_data("mnist")["test"]) == 30


def test_cifar10_has_names_and_planes(served):
    train, test = read_data("cifar10").values()
    assert [train.classes[label] for label in train.labels[:2]] == ["automobile", "bird"]
    assert (len(train), test.shape) == (5, (3, 32, 32))
    assert test.inputs[0, 0, 0].sum() == test.inputs.sum() == 32 * 255


def test_files_count_by_their_unpacked_bytes(served):
    for path in served[0].iterdir():
        path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()), 1, mtime=1))
    assert read_data("fashion-mnist")["train"].classes[:2] == ("T-shirt/top", "Trouser")


def test_a_wrong_download_is_refused_and_not_kept(served):
    (served[0] / "train-images-idx3-ubyte.gz").write_bytes(b"<html>Sign in</html>")
    with pytest.raises(CapskitError, match=r"HTTP 404.*wrong checksum"):
        read_data("mnist")
    assert not list((cache_folder() / "mnist").iterdir())


def test_with_no_network_the_message_says_which_files_go_where(served):
    served[1]()
    with pytest.raises(CapskitError) as raised:
        read_data("mnist")
    cache = cache_folder() / "mnist"
    assert str(cache) in str(raised.value)
    for path in served[0].glob("*ubyte*"):
        assert path.name in str(raised.value)
        (cache / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    assert len(read_data("mnist")["train"]) == 150


def test_a_damaged_file_in_the_cache_is_named_and_left_alone(served):
    read_data("mnist")
    path = cache_folder() / "mnist" / "t10k-labels-idx1-ubyte.gz"
    path.write_bytes(damaged := path.read_bytes()[:-9])
    with pytest.raises(CapskitError, match=rf"{path.name} is damaged"):
        read_data("mnist")
    assert path.read_bytes() == damaged


def test_smallnorb_is_checked_by_md5(monkeypatch):
    folder = write_norb(cache_folder() / "smallnorb")
    sums = {n: hashlib.md5((folder / n).read_bytes()).hexdigest() for n in builtin.SMALLNORB.sums}
    monkeypatch.setattr(builtin, "SMALLNORB", Download("smallnorb", (), sums))
    assert read_data("smallnorb")["test"].inputs.shape == (810, 2, 48, 48)
    next(folder.iterdir()).write_bytes(b"other")
    with pytest.raises(CapskitError, match="checksum differs"):
        read_data("smallnorb")


def test_digits_need_no_download_and_their_splits_are_apart():
    train, test = read_data("digits").values()
    assert (len(train), len(test), int(train.inputs.max())) == (1438, 359, 255)
    assert not set(train.fingerprints().tolist()) & set(test.fingerprints().tolist())


def test_a_download_is_retried_shows_progress_and_happens_once(served, monkeypatch, caplog):
    asked, answer = [], http.server.SimpleHTTPRequestHandler.do_GET

    def busy_at_first(handler):
        asked.append(handler.path)
        first = handler.path.startswith("/served") and asked.count(handler.path) == 1
        return handler.send_error(503) if first else answer(handler)

    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "do_GET", busy_at_first)
    monkeypatch.setattr(downloads, "_SECONDS_PER_REPORT", 0)
    caplog.set_level("INFO", "capskit")
    with ThreadPoolExecutor(2) as pool:
        assert [len(each["test"]) for each in pool.map(read_data, ["mnist"] * 2)] == [30, 30]
    assert len(asked) == 4 * 3  # for each file: absent, busy, and served
    assert "Downloaded 0.0 of 0.0 MB" in caplog.text


@pytest.mark.parametrize("name", ["cifar-10-binary.tar", "cifar-10-binary.tar.gz", "folder"])
def test_an_unpacked_cifar_archive_serves(name, served):
    served[1]()
    (cache := cache_folder() / "cifar10").mkdir(parents=True)
    archive = served[0] / "cifar-10-binary.tar.gz"
    if name == "folder":
        shutil.unpack_archive(archive, cache)
    else:
        (cache / name).write_bytes(gzip.decompress(archive.read_bytes()))
    assert len(read_data("cifar10")["train"]) == 5
