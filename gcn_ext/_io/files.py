"""Opens a file: unpacks it within limits, names its format, and decodes it if it is text."""

import codecs
import gzip
import io
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from xml.parsers import expat

from .._memory import require_memory
from .records import Options

# A file may always expand to the first of these, and to the second times its own size.
MOST_BYTES, MOST_GROWTH = 2**31, 100
# How each format starts. Those in the second group would otherwise be misread as an edge list.
_READ = {
    "parquet": rb"PAR1[\x15\x19]",
    "npz": rb"(?s)PK\x03\x04.{26}[ -~]*\.npy|PK\x05\x06",
    "xlsx": rb"PK\x03\x04",
    "mtx": rb"\s*%+ ?MatrixMarket",
    "graphml": rb"(?s)\s*(<[?!].*)?<graphml",
    "gexf": rb"(?s)\s*(<[?!].*)?<gexf",
    "gml": rb"\s*((#|Creator\b|Version\b).*\n\s*)*graph\s*\[",
    "pajek": rb"\s*(%.*\n\s*)*\*(vertices|network)\s",
}
_REFUSED = {
    "JSON": rb'(\[\s*)*(\{\s*("[^"]*"\s*:|\}\s*\Z)|\[\s*("[^"]*"|[-\d.]+)\s*,)',
    "XML": rb"<(\?xml|!doctype|html)\b",
    "DOT": rb"(strict\s+)?(di)?graph(\s[^\n{]*)?\s*\{",
    "DIMACS": rb"(c\b[^\n]*\n)*p [a-z]+ \d+ \d+\s*\n",
    "GDF or UCINET DL": rb"nodedef>|dl[\s,]+n\s*=",
    "xls, or an encrypted workbook": rb"\xd0\xcf\x11\xe0",
    "bzip2, xz or zstd": rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
    "a pickle, .npy or HDF5": rb"\x80[\x02-\x05]|\x93NUMPY|\x89HDF",
}


@contextmanager
def errors_naming(path: str | Path) -> Iterator[None]:
    """Puts the path before the message of an error in the file's content."""
    try:
        yield
    except (ValueError, IndexError) as error:
        kind = IndexError if isinstance(error, IndexError) else ValueError
        raise kind(f"{path}: {error}").with_traceback(error.__traceback__) from None


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Around a library's parser, in which damage can raise any type of error."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"cannot read {what}: {error or type(error).__name__}") from None


def check_expansion(size: int, packed: int) -> None:
    if size > max(MOST_BYTES, MOST_GROWTH * packed):
        limit = f"the limit of {MOST_BYTES / 2**30:g} GiB or {MOST_GROWTH} times its size"
        raise ValueError(f"the file expands beyond {limit}; if it is sound, save it uncompressed")
    require_memory(2 * size, "unpacking the file", "split it")


def read(path: str | Path) -> bytes:
    """The content, unpacked if it is gzipped, whatever the file is called."""
    if (path := Path(path).expanduser()).is_dir():
        raise ValueError("this is a folder; name a file in it")
    if (data := path.read_bytes()).startswith(b"\x1f\x8b"):
        with parsing("the gzip data"), gzip.open(io.BytesIO(data)) as file:
            while file.read(2**22):  # the first pass keeps nothing, so a refusal costs no memory
                check_expansion(file.tell(), len(data))
            file.rewind()
            data = file.read()
    if not data:
        raise ValueError("the file is empty")
    return data


def opened(path: str | Path, options: Options) -> tuple[str, bytes]:
    """The format, as a key of `_READ`, "adjlist" or "text", and the content."""
    data = read(path).removeprefix(codecs.BOM_UTF8)
    suffix = Path(str(path).lower().removesuffix(".gz")).suffix[1:]
    # The name counts too: without its banner, an .mtx would pass for an edge list.
    kind = _format(data, _READ) or (suffix if suffix in (*_READ, "adjlist") else "text")
    other = _format(re.sub(rb"(?m)^[ \t]*(#|%|//).*", b"", data[:10_000]).lstrip(), _REFUSED)
    if other and kind not in ("graphml", "gexf"):
        known = "CSV, Parquet, xlsx, GraphML, GEXF, GML, Pajek, Matrix Market or .npz"
        raise ValueError(f"the format is {other}, which is not read; save it as {known}")
    if kind in ("parquet", "xlsx", "npz", "graphml", "gexf"):
        return kind, data
    # Only the comments of Matrix Market can be other than ASCII, and they are never decoded.
    text = _as_lines(data if kind == "mtx" and not options.encoding else _decoded(data, options))
    return _format(text, _READ) or kind, text


def _format(data: bytes, starts: dict[str, bytes]) -> str | None:
    return next((k for k, p in starts.items() if re.match(p, data[:10_000], re.IGNORECASE)), None)


def _decoded(data: bytes, options: Options) -> bytes:
    encoding = options.encoding or "UTF-8"
    try:
        text = data.decode(encoding).removeprefix("\ufeff").encode()
        bad = text.find(b"\0")  # C parsers would end the cell there
    except UnicodeDecodeError as error:
        text, bad = data, error.start
    except LookupError:
        raise ValueError(f"there is no encoding called {encoding!r}") from None
    if bad >= 0:
        fix = f"name its encoding, such as cp1252 or utf-16, with {options.hint('encoding')}"
        raise ValueError(f"line {line_at(text, bad)} is not {encoding} text; {fix}")
    return text


def _as_lines(text: bytes) -> bytes:
    if b"\r" in text:  # Python's csv module writes \r\r\n on Windows
        text = text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return text if text.endswith(b"\n") else text + b"\n"


def line_at(text: bytes, offset: int) -> int:
    return text.count(b"\n", 0, offset) + 1


def checked_zip(data: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(data))
    if any(part.compress_type > zipfile.ZIP_DEFLATED for part in archive.filelist):
        raise ValueError("it is compressed in another way than by deflate")  # and so without bound
    check_expansion(sum(part.file_size for part in archive.filelist), len(data))
    return archive


def check_xml(file: IO[bytes], on_tag: Callable[[str, Any], None] | None = None) -> None:
    """Refuses a DTD's own definitions, which can expand without bound or name other files."""

    def doctype(name: str, system: str | None, public: str | None, defines: bool) -> None:
        if defines:
            raise ValueError("its DOCTYPE defines entities, which are never expanded; remove it")

    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler, parser.StartElementHandler = doctype, on_tag
    parser.ParseFile(file)
