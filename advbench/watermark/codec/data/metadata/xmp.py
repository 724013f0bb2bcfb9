"""The publishable properties of XMP packets."""

import re
from typing import Any

from advbench.errors import InputError
from advbench.watermark.codec.data.metadata.exif import PUBLISHABLE_NAMES
from advbench.watermark.codec.data.metadata.text import is_private_name, remove_embedded_images

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
SYNTAX_NAMESPACES = (RDF, "http://www.w3.org/XML/1998/namespace")
# Every property is kept: these name the rights holders and their published addresses.
RIGHTS_NAMESPACES = (
    "http://ns.adobe.com/xap/1.0/rights/",
    "http://ns.useplus.org/ldf/xmp/1.0/",
    "http://creativecommons.org/ns#",
    "http://web.resource.org/cc/",
    "http://www.w3.org/ns/tdmrep",
    "http://prismstandard.org/namespaces/prismusagerights/",
    "http://www.tc260.org.cn/ns/AIGC/",
)
# Every property is kept unless its name is private.
DESCRIPTION_NAMESPACES = (
    "http://purl.org/dc/elements/1.1/",
    "http://iptc.org/std/Iptc4xmpCore/",
    "http://iptc.org/std/Iptc4xmpExt/",
    "http://ns.adobe.com/photoshop/1.0/",
    "http://ns.adobe.com/pdf/1.3/",
    "http://ns.adobe.com/png/1.0/",
    "http://xmp.gettyimages.com/gift/1.0/",
)
# As above. It is a prefix of other namespaces, such as that of the editing history.
XMP_BASIC = "http://ns.adobe.com/xap/1.0/"
# Only the properties that are also kept in EXIF.
EXIF_NAMESPACES = (
    "http://ns.adobe.com/tiff/1.0/",
    "http://ns.adobe.com/exif/1.0/",
    "http://cipa.jp/exif/1.0/",
)
# Its `provenance` links to a C2PA manifest, which has a thumbnail of the original.
DC_TERMS = "http://purl.org/dc/terms/"
DC_TERMS_NAMES = ("accessRights", "creator", "description", "license", "rights", "rightsHolder")
# IPTC's fields for the creator's contact address and for the owner of the copyright.
CREDIT_NAME = re.compile(r"CiAdr\w+|AOCurrentCopyrightOwner\w+")

PACKET_TEMPLATE = (
    '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>\n'
    '<x:xmpmeta xmlns:x="adobe:ns:meta/">{}</x:xmpmeta>\n<?xpacket end="w"?>'
)


def filter_packets(packets: list[bytes]) -> bytes:
    """One UTF-8 packet with the publishable properties of `packets`; empty if there are none."""
    if not (packets := [packet for packet in packets if packet.strip(b"\0 \t\r\n")]):
        return b""
    from lxml import etree

    merged = etree.Element(f"{{{RDF}}}RDF", nsmap={"rdf": RDF})
    for packet in dict.fromkeys(packets):
        for rdf in _parse_packet(packet).iter(f"{{{RDF}}}RDF"):
            _filter_element(rdf)
            for description in list(rdf):
                description.attrib.pop(f"{{{RDF}}}about", None)  # It may hold a document's UUID.
                if len(description) or description.attrib:
                    description.set(f"{{{RDF}}}about", "")
                    merged.append(description)
    if not len(merged):
        return b""
    etree.cleanup_namespaces(merged)
    return PACKET_TEMPLATE.format(etree.tostring(merged, encoding="unicode")).encode()


def _parse_packet(packet: bytes) -> Any:
    from lxml import etree

    if b"\0<" not in packet:  # In UTF-8, writers leave terminators and padding around the XML.
        packet = packet.replace(b"\0", b"").strip()
        packet = packet[: packet.rfind(b">") + 1]
    parser = etree.XMLParser(
        resolve_entities=False,
        no_network=True,
        remove_blank_text=True,
        remove_comments=True,
        remove_pis=True,
        huge_tree=True,  # An embedded original may exceed the 10 MB limit of a text node.
    )
    remedy = "repair or remove it, since its rights statement cannot be copied"
    try:
        root = etree.fromstring(packet, parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"its XMP is malformed in line {error.lineno}; {remedy}") from None
    if root.getroottree().docinfo.doctype:
        raise InputError(f"its XMP has a DOCTYPE, which XMP does not allow; {remedy}")
    return root


def _filter_element(root: Any) -> None:
    for element in list(root.iter()):
        if not _is_publishable(element.tag):
            element.getparent().remove(element)
            continue
        for name, value in element.items():
            if _is_publishable(name):
                element.set(name, remove_embedded_images(value))
            else:
                del element.attrib[name]
        element.text = element.text and remove_embedded_images(element.text)


def _is_publishable(qualified_name: str) -> bool:
    namespace, _, name = qualified_name.removeprefix("{").rpartition("}")
    if namespace.startswith((*SYNTAX_NAMESPACES, *RIGHTS_NAMESPACES)):
        return True
    if namespace.startswith(EXIF_NAMESPACES):
        return name in PUBLISHABLE_NAMES
    if namespace == DC_TERMS:
        return name in DC_TERMS_NAMES
    if namespace == XMP_BASIC or namespace.startswith(DESCRIPTION_NAMESPACES):
        return bool(CREDIT_NAME.fullmatch(name)) or not is_private_name(name)
    return False
