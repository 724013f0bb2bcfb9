"""Copies keep rights and provenance, and lose location, identifiers and embedded images.

Each private value contains `PRIVATE`. The sources are written with Pillow or byte by byte.
"""

import base64
import struct
import zlib
from io import BytesIO
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, IptcImagePlugin
from PIL.ExifTags import GPS, IFD, Base
from PIL.PngImagePlugin import PngInfo

from advbench.errors import InputError
from advbench.images import open_images
from advbench.watermark.codec.data.metadata.record import MetadataCollector
from advbench.watermark.codec.data.writers import create_writer
from tests.helpers import KEY_OVERRIDES

COPYRIGHT = "© Zoë 2026"
AI_LABEL = "http://cv.iptc.org/newscodes/digitalsourcetype/trainedAlgorithmicMedia"
XMP_TEMPLATE = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="uuid:PRIVATE" xmlns:dc="http://purl.org/dc/elements/1.1/"
 xmlns:ext="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" xmlns:e="http://ns.adobe.com/exif/1.0/"
 xmlns:core="http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
 xmlns:aux="http://ns.adobe.com/exif/1.0/aux/" xmlns:ps="http://ns.adobe.com/photoshop/1.0/"
 xmlns:tiff="http://ns.adobe.com/tiff/1.0/" xmlns:vendor="http://example.com/vendor/"
 {}</rdf:Description></rdf:RDF></x:xmpmeta>
<?xpacket end="w"?>"""
XMP = XMP_TEMPLATE.format(f"""e:GPSLatitude="PRIVATE" aux:SerialNumber="PRIVATE" ps:City="PRIVATE"
 ps:Credit="Agency &amp; Co" tiff:Orientation="6" vendor:Fix="PRIVATE"><!-- PRIVATE -->
 <dc:rights><rdf:Alt><rdf:li xml:lang="x-default">{COPYRIGHT}</rdf:li></rdf:Alt></dc:rights>
 <ext:DigitalSourceType>{AI_LABEL}</ext:DigitalSourceType>
 <core:CreatorContactInfo core:CiAdrCity="Bern" e:GPSLongitude="PRIVATE"/>
 <ext:LocationCreated><rdf:Bag><rdf:li ext:Name="PRIVATE"/></rdf:Bag></ext:LocationCreated>
 <xmp:Thumbnails><rdf:Alt><rdf:li>PRIVATE</rdf:li></rdf:Alt></xmp:Thumbnails>
 <vendor:OriginalImage>PRIVATE</vendor:OriginalImage>""").encode()
EXPECTED_XMP_VALUES = {"Agency & Co", "x-default", COPYRIGHT, AI_LABEL, "Bern"}
IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8))


def create_exif():
    exif = Image.Exif()
    exif[Base.Copyright] = COPYRIGHT.encode()
    exif[Base.Artist] = "Ann"
    exif[Base.Orientation] = 6
    exif[Base.HostComputer] = "PRIVATE"
    exif[Base.CameraSerialNumber] = "PRIVATE"
    exif[IFD.GPSInfo] = {GPS.GPSMapDatum: "PRIVATE"}
    private_tags = (Base.BodySerialNumber, Base.LensSerialNumber, Base.CameraOwnerName)
    exif[IFD.Exif] = {
        **dict.fromkeys((*private_tags, Base.ImageUniqueID), "PRIVATE"),
        Base.MakerNote: b"PRIVATE",
        Base.DateTimeOriginal: "2026:01:02 03:04:05",
        Base.ISOSpeedRatings: 400,
    }
    return exif


def create_iim():
    datasets = {80: b"Ann", 90: b"PRIVATE", 116: COPYRIGHT.encode(), 202: b"PRIVATE"}
    return b"".join(struct.pack(">BBBH", 28, 2, n, len(v)) + v for n, v in datasets.items())


def create_resources():
    """IPTC-IIM, and Photoshop's thumbnail."""
    return b"".join(
        b"8BIM" + struct.pack(">HHL", key, 0, len(value)) + value + bytes(len(value) % 2)
        for key, value in ((0x040C, b"PRIVATE"), (0x0404, create_iim()))
    )


def create_segment(marker, payload):
    return struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload


def write_copy(name):
    """The copy of the file `name`, after a check that no private value is in its bytes."""
    images = open_images(name, labels=False)
    ((batch_slice, pixels),) = images.iter_same_size_batches()
    create_writer(images, Path("copies"), 32).write_batch(batch_slice, pixels, pixels)
    content = Path("copies", name).read_bytes()
    assert b"PRIVATE" not in content
    return Image.open(BytesIO(content))


def read_xmp_values(packet):
    elements = list(ElementTree.fromstring(packet).iter())
    values = {value for element in elements for value in (element.text, *element.attrib.values())}
    return {value for value in values if value and value.strip()}


def assert_publishable_exif(copy):
    exif = copy.getexif()
    assert exif[Base.Copyright].encode("latin-1").decode() == COPYRIGHT
    assert exif[Base.Artist] == "Ann"
    assert not {Base.Orientation, IFD.GPSInfo} & exif.keys()
    expected = {Base.DateTimeOriginal: "2026:01:02 03:04:05", Base.ISOSpeedRatings: 400}
    assert exif.get_ifd(IFD.Exif) == expected


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "avif", "heic"])
def test_exif_and_xmp_are_filtered_in_every_format(suffix):
    pillow_heif.register_heif_opener()
    exif = create_exif()
    png_info = PngInfo()
    png_info.add_itxt("XML:com.adobe.xmp", XMP, zip=True)
    tiff_tags = {**exif, Base.XMLPacket: XMP}
    IMAGE.save(f"a.{suffix}", exif=exif, xmp=XMP, pnginfo=png_info, tiffinfo=tiff_tags)
    copy = write_copy(f"a.{suffix}")
    assert copy.size == (48, 64)
    assert_publishable_exif(copy)
    assert read_xmp_values(copy.info["xmp"]) == EXPECTED_XMP_VALUES


@pytest.mark.parametrize("suffix", ["jpg", "tiff"])
def test_iptc_keeps_credit_and_loses_location_and_previews(suffix):
    segment = create_segment(0xED, b"Photoshop 3.0\0" + create_resources())
    tiff_tags = {Base.ImageResources: create_resources(), Base.IPTCNAA: create_iim()}
    IMAGE.save(f"a.{suffix}", extra=segment, tiffinfo=tiff_tags, big_tiff=True)
    datasets = IptcImagePlugin.getiptcinfo(write_copy(f"a.{suffix}"))
    assert datasets == {(2, 80): b"Ann", (2, 116): COPYRIGHT.encode()}


def test_jpeg_keeps_its_comments_and_loses_its_thumbnail_and_vendor_segments():
    # A little-endian EXIF 3.0 block: a UTF-8 copyright, and a second directory with a thumbnail.
    text = COPYRIGHT.encode() + b"\0"
    block = b"II*\0" + struct.pack("<LHHHLLL", 8, 1, Base.Copyright, 129, len(text), 56, 26)
    block += struct.pack("<HHHLLHHLLL", 2, 513, 4, 1, 56 + len(text), 514, 4, 1, 7, 0)
    segments = [(0xFE, b"first"), (0xFE, b"\x01\x02PRIVATE"), (0xFE, b"second"), (0xEB, b"PRIVATE")]
    extra = b"".join(create_segment(*segment) for segment in segments)
    IMAGE.save("a.jpg", exif=b"Exif\0\0" + block + text + b"PRIVATE", extra=extra)
    copy = write_copy("a.jpg")
    assert [value for name, value in copy.applist if name == "COM"] == [b"first", b"second"]
    assert struct.pack("<HHL", Base.Copyright, 129, len(text)) in copy.info["exif"]
    assert text in copy.info["exif"]


def test_extended_xmp_is_filtered_and_preserved():
    description = "long " * 20_000 + "text"
    extension = XMP_TEMPLATE.format(f'dc:source="{description}" vendor:Data="PRIVATE">').encode()
    prefix = b"http://ns.adobe.com/xmp/extension/\0"
    extra = b""
    for offset in (60_000, 0):
        header = prefix + b"0" * 32 + struct.pack(">LL", len(extension), offset)
        extra += create_segment(0xE1, header + extension[offset : offset + 60_000])
    IMAGE.save("a.jpg", xmp=XMP, extra=extra)
    copy = write_copy("a.jpg")
    parts = [value[len(prefix) :] for _, value in copy.applist if value.startswith(prefix)]
    packet = b"".join(part[40:] for part in parts)
    assert read_xmp_values(packet) == {*EXPECTED_XMP_VALUES, description}
    assert read_xmp_values(copy.info["xmp"]) == {parts[0][:32].decode()}


def test_png_text_is_filtered_on_both_sides_of_the_pixel_data():
    IMAGE.save(embedded := BytesIO(), "PNG")
    info = PngInfo()
    info.add_text("parameters", "a cat, Steps: 20")
    info.add_itxt("Title", "猫", lang="ja")
    info.add_text("workflow", f'{{"input": "{base64.b64encode(embedded.getvalue()).decode()}"}}')
    for keyword in ("exif:GPSLatitude", "exif:BodySerialNumber", "Location", "Thumb::URI"):
        info.add_text(keyword, "PRIVATE", zip=True)
    profiles = {"exif": create_exif().tobytes(), "xmp": XMP, "iptc": create_resources()}
    for name, content in (profiles | {"unknown": b"PRIVATE"}).items():
        info.add_text(f"Raw profile type {name}", f"\n{name}\n{len(content):8}\n{content.hex()}\n")
    IMAGE.save("a.png", pnginfo=info)
    content = Path("a.png").read_bytes()
    chunk = b"tEXtCopyright\0" + COPYRIGHT.encode("latin-1")
    late_chunk = struct.pack(">L", len(chunk) - 4) + chunk + struct.pack(">L", zlib.crc32(chunk))
    Path("a.png").write_bytes(content[:-12] + late_chunk + content[-12:])

    copy = write_copy("a.png")
    assert_publishable_exif(copy)
    text = dict(copy.text)
    assert read_xmp_values(text.pop("XML:com.adobe.xmp").encode()) == EXPECTED_XMP_VALUES
    iptc = bytes.fromhex(text.pop("Raw profile type iptc").split(maxsplit=2)[2])
    assert COPYRIGHT.encode() in iptc
    assert b"PRIVATE" not in iptc
    assert text == {
        "parameters": "a cat, Steps: 20",
        "Title": "猫",
        "workflow": '{"input": ""}',
        "Copyright": COPYRIGHT,
    }
    assert text["Title"].lang == "ja"


def test_gif_keeps_its_comments_and_its_xmp():
    IMAGE.save("a.gif", comment=b"by Ann " * 50)
    trailer = bytes([1, *range(255, -1, -1), 0])
    late_blocks = b"!\xff\x0bXMP DataXMP" + XMP + trailer + b"!\xfe\x04late\0"
    Path("a.gif").write_bytes(Path("a.gif").read_bytes()[:-1] + late_blocks + b";")
    copy = write_copy("a.gif")
    assert copy.info["comment"] == b"by Ann " * 50 + b"\nlate"
    assert np.array_equal(copy.convert("RGB"), Image.open("a.gif").convert("RGB"))
    packet = Path("copies/a.gif").read_bytes().partition(b"XMP DataXMP")[2].partition(trailer)[0]
    assert read_xmp_values(packet) == EXPECTED_XMP_VALUES


@pytest.mark.parametrize(
    "packet", [XMP + b"\0\0", b"\n" + XMP + b"  ", XMP.decode().encode("utf-16")], ids=range(3)
)
def test_padded_and_utf16_xmp_is_read(packet):
    IMAGE.save("a.webp", xmp=packet)
    assert read_xmp_values(write_copy("a.webp").info["xmp"]) == EXPECTED_XMP_VALUES


@pytest.mark.parametrize(
    ("packet", "cause"),
    [
        (XMP[:-200], "line"),
        (b'<!DOCTYPE a [<!ENTITY e SYSTEM "notes.txt">]><a>&e;</a>', "DOCTYPE"),
    ],
    ids=["truncated", "external entity"],
)
def test_unreadable_xmp_stops_the_run_and_names_the_file(advbench, packet, cause):
    Path("notes.txt").write_text("PRIVATE")
    IMAGE.save("a.jpg", xmp=packet)
    code, _, errors = advbench("experiment=watermark_embed", *KEY_OVERRIDES, "data.path=a.jpg")
    assert (code, errors.count("\n")) == (1, 1)
    assert "a.jpg: " in errors
    assert cause in errors
    assert "PRIVATE" not in errors


@given(st.lists(st.tuples(st.integers(0, 10**4), st.integers(0, 255)), max_size=12), st.data())
def test_damaged_blocks_raise_no_unexpected_exception(changes, data):
    collector = MetadataCollector()
    blocks = {collector.add_exif: create_exif().tobytes(), collector.add_iim: create_resources()}
    for add_block, block in blocks.items():
        damaged = bytearray(block)
        for index, value in changes:
            damaged[index % len(block)] = value
        add_block(bytes(damaged[: data.draw(st.integers(0, len(block)))]))
    try:
        metadata = collector.build_metadata()
    except InputError:
        return
    assert IFD.GPSInfo not in metadata.exif_fields
