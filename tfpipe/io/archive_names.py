"""Decodes, normalizes and matches the names of archive members."""

import contextlib
import posixpath
import unicodedata
import zipfile
from collections.abc import Callable, Collection

from tfpipe.core.errors import quote_text

MAX_LISTED_MEMBERS = 20
_UTF8_FLAG = 0x800


def index_zip_members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Maps the name of each file to its member. Of members that share a name the last wins, as in extraction."""
    decoded = ((_decode_name(member), member) for member in archive.infolist())
    return {clean_member_name(name): member for name, member in decoded if not name.endswith("/")}


def clean_member_name(name: str) -> str:
    """Removes redundant path components: './a//b' gives 'a/b'. The archive's root gives the empty string."""
    return "" if (name := posixpath.normpath(name).lstrip("/")) == "." else name


def normalize_member_name(name: str) -> str:
    """Returns `name` in NFC for comparison, because macOS stores names in NFD and keyboards produce NFC."""
    return unicodedata.normalize("NFC", name)


def find_member_name(names: Collection[str], requested: str) -> str | None:
    """Returns the one name that `requested` selects, or None. An empty `requested` selects an archive's only file."""
    requested = clean_member_name(requested)
    if requested in names:
        return requested
    normalized = normalize_member_name(requested)
    matches = [name for name in names if not requested or normalize_member_name(name) == normalized]
    return matches[0] if len(matches) == 1 else None


def format_member_names(names: list[str], format_name: Callable[[str], str] = quote_text) -> str:
    """Returns the first MAX_LISTED_MEMBERS of `names` as a comma-separated list for a message."""
    listed = ", ".join(map(format_name, names[:MAX_LISTED_MEMBERS]))
    return f"{listed}, ..." if len(names) > MAX_LISTED_MEMBERS else listed


def _decode_name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG and not name.isascii():
        # zipfile decoded it as CP437, but macOS and Info-ZIP write UTF-8 without the flag.
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")  # Windows PowerShell's separator.
