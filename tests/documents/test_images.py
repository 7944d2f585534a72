"""Reading images, and what a model that cannot see does with them."""

import base64
import io
import threading

import numpy as np
import pytest
from PIL import Image, ImageSequence
from PIL.PngImagePlugin import PngImageFile

from strictcall import GenerationError, InvalidRequestError, cancellation, image_part
from strictcall.documents import images
from strictcall.documents.images import read_pixels
from strictcall.engine.projector_file import projector_for
from strictcall.model import runtime_of
from strictcall.options.loading import Settings

# Black on white, with no symmetry.
INK = np.full((32, 48), 255, np.uint8)
INK[:16, :16] = 0
PAGE = Image.fromarray(INK)


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def url_of(data):
    return f"data:image/*;base64,{base64.b64encode(data).decode()}"


def turned(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(PAGE.transpose(Image.Transpose.ROTATE_90), kind, exif=exif)


def on_clear():
    image = Image.new("RGBA", PAGE.size, (0, 0, 0, 0))
    image.putalpha(Image.fromarray(255 - INK))
    return saved(image)


def assert_is_the_page(url):
    width, height, rgb = read_pixels(url)
    pixels = np.frombuffer(rgb, np.uint8).reshape(height, width, 3)
    assert np.abs(pixels - INK[..., None].astype(int)).mean() < 3


@pytest.mark.parametrize(
    "data",
    [
        *(pytest.param(saved(PAGE, it), id=it) for it in ("PNG", "JPEG", "WEBP", "GIF", "BMP")),
        *(pytest.param(turned(it), id=f"turned {it}") for it in ("JPEG", "PNG", "TIFF", "WEBP")),
        pytest.param(saved(PAGE.convert("1"), "TIFF", compression="group4"), id="fax"),
        pytest.param(saved(PAGE.convert("CMYK"), "JPEG"), id="CMYK"),
        pytest.param(saved(Image.fromarray(INK.astype(np.uint16) * 255 + 300)), id="16 bits"),
        pytest.param(on_clear(), id="transparent"),
        pytest.param(saved(PAGE, "MPO", save_all=True, append_images=[PAGE]), id="with a preview"),
    ],
)
def test_a_page_is_the_same_however_it_was_saved(data, tmp_path):
    (file := tmp_path / "scan 1.dat").write_bytes(data)
    for source in (data, file, str(file), Image.open(io.BytesIO(data))):
        assert_is_the_page(image_part(source)["image_url"]["url"])


def levels(values, kind, form="TIFF", **options):
    return saved(Image.fromarray(np.array([values] * 2, kind)), form, **options)


@pytest.mark.parametrize(
    ("data", "greys"),
    [
        pytest.param(levels([6554, 6554], "uint16", "PNG"), [26, 26], id="flat 16 bits"),
        pytest.param(
            levels([0, 1, 32896], "uint16", "PNG", transparency=0), [255, 0, 128], id="tRNS"
        ),
        pytest.param(levels([6554, 65535], ">u2"), [26, 255], id="big-endian"),
        pytest.param(levels([0, 65535], "uint16", tiffinfo={262: 0}), [255, 0], id="white is 0"),
        pytest.param(levels([1, np.nan, 1], "float32"), [255] * 3, id="NaN"),
        pytest.param(levels([np.nan] * 2, "float32"), [255] * 2, id="all NaN"),
        pytest.param(levels([-np.inf, 0.2, np.inf], "float32"), [0, 51, 255], id="infinite"),
        pytest.param(levels([-0.02, 0.2, 1.03], "float32"), [0, 51, 255], id="overshoot"),
        pytest.param(levels([0, 100], "float32"), [0, 100], id="floats to 255"),
        pytest.param(levels([0, 6554], "int32"), [0, 26], id="32 bits"),
    ],
)
def test_deep_levels_keep_their_brightness(data, greys):
    for url in (url_of(data), image_part(Image.open(io.BytesIO(data)))["image_url"]["url"]):
        assert list(read_pixels(url).rgb[::3]) == greys * 2


@pytest.mark.parametrize("values", [[0, 5], [-1000, 3000], [0, 1e9]])
def test_levels_of_an_unknown_scale_are_refused(values):
    with pytest.raises(InvalidRequestError, match="which is white"):
        read_pixels(url_of(levels(values, "float32")))


def test_a_pillow_image_that_cannot_be_read_is_refused_by_name():
    (closed := PAGE.copy()).close()
    cut = Image.open(io.BytesIO(saved(PAGE)[:-30]))
    for image, message in [
        (cut, "cut short"),
        (closed, "closed"),
        (Image.new("La", (4, 4)), "mode"),
        (Image.new("RGB", (0, 0)), "empty"),
        (Image.new("1", (8001, 8000)), "64,000,000"),
    ]:
        with pytest.raises(InvalidRequestError, match=message):
            image_part(image)


def test_decoding_ends_where_it_is_cancelled(monkeypatch):
    data = saved(Image.fromarray(np.random.default_rng(0).integers(0, 256, (256, 256), "uint8")))
    stop, sizes, read = threading.Event(), [], PngImageFile.load_read
    monkeypatch.setattr(cancellation, "_FIRST_PAUSE", 0)
    monkeypatch.setattr(cancellation, "_SLICE", 0)

    def read_and_leave(image, size):
        sizes.append(size)
        block = read(image, size)
        stop.set()
        return block

    monkeypatch.setattr(PngImageFile, "load_read", read_and_leave)
    with cancellation.limited(stop), pytest.raises(GenerationError, match="cancelled"):
        read_pixels(url_of(data))
    assert sum(sizes) < len(data) / 10


def test_a_large_scan_is_scaled_down_in_proportion():
    width, height, _ = read_pixels(url_of(saved(Image.new("1", (10000, 2500)))))
    assert (width, height) == (8192, 2048)


@pytest.mark.parametrize(
    ("mode", "kind"), [("CMYK", "JPEG"), ("LA", "PNG"), ("I;16", "PNG"), ("F", "TIFF")]
)
def test_an_image_that_is_converted_and_scaled_is_still_turned(monkeypatch, mode, kind):
    monkeypatch.setattr(images, "_READ_PIXELS", 200)
    exif = Image.Exif()
    exif[0x0112] = 6
    assert read_pixels(url_of(saved(Image.new(mode, (40, 20)), kind, exif=exif)))[:2] == (10, 20)


def test_base64_may_be_wrapped_unpadded_or_url_safe():
    data = saved(PAGE, "JPEG") + b"\0"
    for text in (base64.encodebytes(data), base64.urlsafe_b64encode(data).rstrip(b"=")):
        assert_is_the_page(f"data:image/jpeg;base64,{text.decode()}")


def test_pages_are_given_one_by_one():
    data = saved(PAGE, "TIFF", save_all=True, append_images=[PAGE])
    with pytest.raises(InvalidRequestError, match="several pages"):
        image_part(data)
    first, second = map(image_part, ImageSequence.Iterator(Image.open(io.BytesIO(data))))
    assert first == second == image_part(PAGE)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("https://example.invalid/a.png", "fetches no URL"),
        ("file:///scan.png", "opens no file"),
        ("scan.png", "image_part"),
        ("data:image/png;base64,@@@@", "not base64"),
        ("data:image/png;base64,é", "not base64"),
        ("data:image/png;base64,", "none of the formats"),
        pytest.param(url_of(saved(PAGE, "PPM")), "none of the formats", id="PPM"),
        pytest.param(url_of(saved(PAGE, "PDF")), "PDF", id="PDF"),
        pytest.param(url_of(saved(PAGE, "BMP")[:-200]), "cut short", id="cut"),
        pytest.param(url_of(saved(Image.new("1", (8001, 8000)))), "64,000,000", id="large"),
        pytest.param(url_of(saved(Image.new("1", (1, 201)))), "200 times", id="thin"),
    ],
)
def test_what_is_no_image_is_refused_by_name(url, message):
    with pytest.raises(InvalidRequestError, match=message):
        read_pixels(url)


@pytest.mark.parametrize(
    ("source", "message"),
    [("no such.png", "cannot be read"), ("https://example.invalid/a", "no URL"), (3, "not int")],
)
def test_a_part_needs_an_image(source, message):
    with pytest.raises(InvalidRequestError, match=message):
        image_part(source)


@pytest.mark.parametrize(
    ("model", "others", "found"),
    [
        ("a-4b-Q4_K_M", ["mmproj-a-4b-Q4_K_M", "mmproj-a-4b-f16"], "mmproj-a-4b-Q4_K_M"),
        ("a-4b-Q4_K_M", ["mmproj-a-4b-bf16", "mmproj-a-4b-f16", "b-f16"], "mmproj-a-4b-f16"),
        ("A_4b.i1-IQ4_XS", ["A_4b.mmproj-Q8_0", "b-f16"], "A_4b.mmproj-Q8_0"),
        ("a-UD-Q8_K_XL-00001-of-00002", ["a-Q4_0", "mmproj-F16"], "mmproj-F16"),
        ("a-Q4_0", ["mmproj-model-f16"], "mmproj-model-f16"),
        ("a-Q4_0", ["mmproj-F16", "b-Q4_0"], None),
        ("a-4b-Q4_0", ["mmproj-a-12b-f16"], None),
    ],
)
def test_a_projector_is_found_by_name(tmp_path, model, others, found):
    for name in (model, *others):
        (tmp_path / f"{name}.gguf").touch()
    projector = projector_for(tmp_path / f"{model}.gguf", Settings())
    assert (projector and projector.stem) == found


def test_a_model_that_cannot_see_says_what_to_add(tiny):
    with pytest.raises(InvalidRequestError, match=r"messages\[0\].*mmproj_path="):
        tiny.create_chat_completion([{"role": "user", "content": [image_part(PAGE)]}])


def test_an_image_in_a_result_becomes_a_note_so_that_the_agent_goes_on(tiny):
    url = "data:image/png;base64,AAAA"
    call = {"id": "call_1", "function": {"name": "count_stock", "arguments": "{}"}}
    result = [{"type": "text", "text": "4173"}, {"type": "image_url", "image_url": {"url": url}}]
    messages = [
        {"role": "user", "content": "How many kettles?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": result},
    ]
    with pytest.warns(UserWarning, match="result of count_stock was left out"):
        prompt = runtime_of(tiny).vocabulary.spell(tiny.tokenize_chat(messages))
    assert b"4173\n[An image was left out" in prompt
