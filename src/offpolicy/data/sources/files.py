"""Open a file as bytes or as text, whatever its compression and encoding, with clear errors."""

import codecs
import io
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import pyarrow as pa

from offpolicy.data import limits
from offpolicy.data.scratch import Folder, needing_room
from offpolicy.errors import InputError

NOT_TEXT = "Name its encoding with --encoding (such as cp1252 or utf-16), or its format with --format."
"""The advice for a file that does not decode."""
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4"}
"""Arrow's name for the compression that each suffix stands for."""
ROTATION = re.compile(r"[-.]\d[-\d_]*$")
"""The ending that log rotation adds to a name, as in log.csv.1 or log.csv-20240331."""


def codec_of(name: str) -> str | None:
    """Return the compression that a file's name shows, or None."""
    return CODECS.get(Path(name).suffix.lower())


def unpacked_name(name: str) -> str:
    """Return a file's name without its suffix of compression, if it has one."""
    return name.rpartition(".")[0] if codec_of(name) else name


def suffix_of(name: str) -> str:
    """Return the suffix that names a file's format, such as ".csv" for log.CSV.1.gz."""
    return Path(ROTATION.sub("", unpacked_name(Path(name).name))).suffix.lower()


@dataclass(frozen=True)
class File:
    """A file to read, with what is needed to decode it."""

    name: str
    """The name as the user wrote it, for messages."""
    path: Path
    """The absolute path, so that another process finds the file too."""
    encoding: str = "utf-8"
    """The character encoding of its text."""
    keys: dict[str, str | None] = field(default_factory=dict)
    """The constant columns that its folders give it, as logger=v1/ does."""
    scratch: Folder | None = None
    """The folder that holds a copy of a pipe. It lasts as long as this object."""

    @property
    def zipped(self) -> bool:
        """Whether its name says that it is compressed."""
        return codec_of(self.name) is not None

    @property
    def utf8(self) -> bool:
        """Whether its encoding is UTF-8, under any of that encoding's names."""
        return codecs.lookup(self.encoding).name.startswith("utf-8")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the file's uncompressed bytes. An error of reading or decoding becomes an `InputError`."""
        try:
            with needing_room(), self.path.open("rb") as stream:
                yield pa.input_stream(stream, codec_of(self.name)) if self.zipped else stream
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror or error}.") from None
        except UnicodeError:
            raise InputError(f"{self.name} is not {self.encoding} text.\n{NOT_TEXT}") from None

    @contextmanager
    def open_text(self, newline: str | None = None) -> Iterator[IO[str]]:
        """Open the file as text. `newline` is as in the built-in `open`."""
        encoding = "utf-8-sig" if self.utf8 else self.encoding
        with self.open() as stream, io.TextIOWrapper(stream, encoding, newline=newline) as text:
            yield text

    def lines(self) -> Iterator[str]:
        """Yield the lines of text, and refuse one that is too long or holds a null character."""
        with self.open_text() as stream:
            bounded_lines = iter(lambda: stream.readline(limits.LINE_BYTES + 1), "")
            for number, line in enumerate(bounded_lines, 1):
                if "\0" in line:
                    raise InputError(f"{self.name} is not {self.encoding} text.\n{NOT_TEXT}")
                if len(line) > limits.LINE_BYTES:
                    limit = limits.LINE_BYTES >> 20
                    raise InputError(
                        f"{self.name}, line {number}: longer than {limit} MB, the limit for a line."
                    )
                yield line

    def check_lines(self) -> None:
        """Raise a clear error if the text itself is at fault, after a library has balked at the file."""
        for _ in self.lines():
            pass

    @contextmanager
    def unpacked(self) -> Iterator[Path]:
        """Give a path to the file's bytes, which is a scratch copy if the file is compressed."""
        if not self.zipped:
            yield self.path
            return
        with Folder() as folder:
            with self.open() as stream, (folder / "copy").open("wb") as copy:
                shutil.copyfileobj(stream, copy)
            yield folder / "copy"

    @contextmanager
    def as_utf8(self, unify_newlines: bool = False) -> Iterator[Path]:
        """Give a path to the file's text in UTF-8, which is all that DuckDB reads."""
        if self.utf8 and not self.zipped and not unify_newlines:
            yield self.path
            return
        with Folder() as folder:
            path = folder / "copy"
            with (
                self.open_text(None if unify_newlines else "") as text,
                path.open("w", encoding="utf-8", newline="") as copy,
            ):
                shutil.copyfileobj(text, copy)
            yield path
