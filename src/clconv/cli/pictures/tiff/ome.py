"""The few edits that OME-XML needs. The rest of it is copied byte for byte."""

import re
from xml.sax.saxutils import quoteattr

_FILE_NAME = re.compile(rb"""(<(?:\w+:)?UUID\b[^>]*?\bFileName\s*=\s*)("[^"]*"|'[^']*')""")


def spans_files(xml: bytes) -> bool:
    return b"BinaryOnly" in xml or len({name for _, name in _FILE_NAME.findall(xml)}) > 1


def for_output(xml: bytes, name: str) -> bytes:
    """Names the new file, or readers would fetch the planes from the sharp one. Bits have become bytes."""
    if not spans_files(xml):
        quoted = quoteattr(name).encode("ascii", "xmlcharrefreplace")
        xml = _FILE_NAME.sub(lambda match: match[1] + quoted, xml)

    def widened(pixels: re.Match[bytes]) -> bytes:
        return pixels[0].replace(b'Type="bit"', b'Type="uint8"').replace(b'Bits="1"', b'Bits="8"')

    return re.sub(rb'<(?:\w+:)?Pixels\b[^>]*\bType="bit"[^>]*>', widened, xml)
