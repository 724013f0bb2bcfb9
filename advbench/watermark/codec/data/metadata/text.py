"""Filters for property names and free text, shared by XMP, PNG text and comments."""

import re

# Matches a name whose words are separated by `_`; see `is_private_name`.
PRIVATE_WORDS = re.compile(
    r"_(gps\w*|geo(tag|location|position)?|(sub)?location|coordinates|latitude|longitude|altitude"
    r"|lat|lon|lng|city|state|province|country|coverage|serial(number|no)?|imei|udid"
    r"|(camera|device)_?owner|owner_?name|(device|camera|body|unique|owner)_?id|host_?(computer|name)"
    r"|maker_?notes?|thumb(nail)?s?|preview|orientation|image_region"
    r"|document_ancestors|history)_"
)
# The base64 of a JPEG, PNG, GIF, WebP, TIFF, AVIF or HEIC file.
BASE64_IMAGE = re.compile(
    r"(?:\\?/9j\\?/|iVBORw0KGg|R0lGOD|UklGR|SUkqA|TU0AK|AAAA[\w+/]GZ0eXB)"
    r"(?:[A-Za-z0-9+/]|\\/|\r?\n|\\n){64,}=*"
)
CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x1a]")


def is_private_name(name: str) -> bool:
    """Whether `name` denotes a location, a device identifier, a thumbnail or stale geometry."""
    separated = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[\W_]+", "_", name)
    return PRIVATE_WORDS.search(f"_{separated.lower()}_") is not None


def remove_embedded_images(text: str) -> str:
    return BASE64_IMAGE.sub("", text)


def filter_comments(comments: list[bytes]) -> list[bytes]:
    """The comments that are text. Some cameras store binary maker data in a comment."""
    stripped = (comment.rstrip(b"\0") for comment in comments)
    return [
        remove_embedded_images(comment.decode("latin-1")).encode("latin-1")
        for comment in stripped
        if comment and not CONTROL_BYTES.search(comment)
    ]
