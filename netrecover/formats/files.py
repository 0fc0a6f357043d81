"""A file's bytes and text, within the limit on size."""

from __future__ import annotations

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.parsers import expat

from netrecover.aliases import FilePath
from netrecover.errors import InputError, NetrecoverError
from netrecover.formats.foreign import refuse_binary_matrix
from netrecover.limits import LIMITS, check_size

LAYER_SUFFIXES = (".shp", ".gpkg", ".geojson", ".fgb")
LAYER_NAMES = {
    "links": "(link|edge|road|street)s?|network",
    "nodes": "(node|junction)s?",
    "zones": "(zone|centroid|taz)s?",
    "counts": "(count|site|station)s?",
    "turns": "turns?",
}
"""The usual names of the GIS layer for each role."""

_TRUSTED_BYTES = 64_000_000
_TURN_FILES = r"(movements?|turns?([_-]?(bans?|penalt(y|ies)|restrictions?|prohibitions?|rules?))?)"
_GMNS_FILES = ("link.csv", "node.csv", "config.csv", "geometry.csv", "use_group.csv")


def as_path(path: FilePath) -> Path:
    """`path` as a Path, with `~` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A file name is needed, not a {type(path).__name__}.")
    return Path(os.path.expanduser(path))


def split_choice(path: FilePath) -> tuple[Path, str | None]:
    """The file and the matrix, layer or sheet in a name such as `trips.omx:car`."""
    path = as_path(path)
    found = re.fullmatch(r"(.+\.(?:omx|gpkg|xls[xm]?)):(.+)", path.name, re.IGNORECASE)
    return (path.with_name(found[1]), found[2]) if found else (path, None)


def node_table(path: Path) -> Path | None:
    """The `node.csv` beside a `link.csv`, or the `X_node.tntp` beside an `X_net.tntp`."""
    if suffix(path) == ".tntp":
        words = ("node", "nodes", "Node", "Nodes")
        names = [re.sub(r"(?i)(.*)net(?:work)?", rf"\g<1>{w}", path.name, count=1) for w in words]
    else:
        names = ["node" + path.name[4:].lower()] if re.match(r"(?i)links?\.", path.name) else []
    beside = (path.with_name(name) for name in names if name != path.name)
    return next(filter(Path.is_file, beside), None)


def turn_tables(path: Path) -> list[Path]:
    """The files of turn rules beside a network: `turns.csv` or `movement.csv` for a `link.csv` or
    a `links.csv`, and `X_turns.csv` for any `X`.
    """
    stem = re.escape(path.name.partition(".")[0])
    usual = LAYER_NAMES["links"] if suffix(path) in LAYER_SUFFIXES else "links?"
    own = "" if re.fullmatch(usual, stem, re.IGNORECASE) else f"{stem}[_-]"
    name = re.compile(
        rf"({stem}[_-]|{own}){_TURN_FILES}\.(csv|tsv|txt|xlsx|parquet|json)(\.gz)?", re.IGNORECASE
    )
    beside = path.parent.iterdir() if os.access(path.parent, os.R_OK) else ()
    return sorted(file for file in beside if name.fullmatch(file.name) and file.is_file())


def layer_beside(path: Path, role: str) -> Path | None:
    """The `nodes.shp` or `zones.shp` beside a shapefile of links, and so for other layers."""
    beside = sorted(path.parent.glob(f"*{path.suffix}")) if suffix(path) in LAYER_SUFFIXES else []
    found = (file for file in beside if re.fullmatch(LAYER_NAMES[role], file.stem, re.IGNORECASE))
    return next((file for file in found if file != path), None)


def taz_file(path: Path) -> Path | None:
    """The zones beside a SUMO network: `X.taz.xml` for `X.net.xml`, or else the only such file."""
    files = sorted(path.parent.glob("*.xml*")) if suffix(path) == ".xml" else []
    zones, networks = (
        [file for file in files if re.search(rf"{kind}\.xml(\.gz)?$", file.name)]
        for kind in ("taz", "net")
    )
    named = [file for file in zones if file.name.partition(".")[0] == path.name.partition(".")[0]]
    return named[0] if named else zones[0] if len(zones) == 1 and networks == [path] else None


def files_of(path: Path) -> list[Path]:
    """An input, with the files that are read along with it or that share its GMNS folder."""
    if path.is_dir():
        others = [path / name for name in ("demand.csv", "measurement.csv", "zone.csv")]
        return [*files_of(path / "link.csv"), *others]
    if path.name.lower() == "link.csv":
        return [path, *(path.with_name(name) for name in _GMNS_FILES[1:]), *turn_tables(path)]
    beside = node_table(path), layer_beside(path, "nodes"), layer_beside(path, "zones")
    return [path, *filter(None, [*beside, taz_file(path)]), *turn_tables(path)]


def suffix(path: Path) -> str:
    """The ending that names a file's format, in small letters and without `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Report whatever another library's parser raises as a fault of the file."""
    try:
        check_size("bytes", path.stat().st_size, str(path))
        yield
    except (NetrecoverError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in a Rust parser is not an Exception.
        reason = getattr(error, "strerror", None) or " ".join(str(error).split()).rstrip(".")
        raise InputError(f"{path} cannot be read as {kind}: {reason[:200]}.") from error


def xml_parser(path: Path) -> expat.XMLParserType:
    """A parser that refuses entities, with which a small file could fill any memory."""

    def refuse(*_: object) -> None:
        raise InputError(f"{path} declares XML entities, which a network does not need.")

    parser = expat.ParserCreate()
    parser.EntityDeclHandler = refuse
    return parser


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if it is gzip."""
    try:
        check_size("bytes", path.stat().st_size, str(path))
        data = path.read_bytes()
        return _unpack(data, path) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {reason}.") from None


def _unpack(packed: bytes, path: Path) -> bytes:
    with gzip.open(io.BytesIO(packed)) as stream:
        data = stream.read(_TRUSTED_BYTES)
        if len(data) < _TRUSTED_BYTES:
            return data
        # Seeking unpacks and discards, so the size is known before the memory is taken.
        check_size("bytes", stream.seek(LIMITS["bytes"] + 1), f"{path}, unpacked so far,")
        stream.seek(0)
        return stream.read()


def read_utf8(path: Path) -> bytes:
    """A text file in UTF-8, UTF-16 or cp1252, as UTF-8 with Unix line ends."""
    from charset_normalizer import from_bytes

    refuse_binary_matrix(path, (raw := read_bytes(path))[:1000])
    encodings = ["utf_8", "utf_16", "cp1252"]
    # Tables are mostly digits and punctuation, which the default threshold takes for noise.
    readings = from_bytes(raw, cp_isolation=encodings, threshold=10, preemptive_behaviour=False)
    # Any UTF-8 is valid cp1252 too, and the library's own ranking sometimes prefers that.
    text = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if text is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.")
    data = str(text).encode()
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
