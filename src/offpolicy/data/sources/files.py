"""Bytes to lines of text, and the errors on the way."""

import codecs
import io
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from offpolicy.data import limits
from offpolicy.data.scratch import Folder, needing_room
from offpolicy.errors import InputError

NOT_TEXT = "Name its encoding with --encoding (such as cp1252 or utf-16), or its format with --format."
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4"}
ROTATION = re.compile(r"[-.]\d[-\d_]*$")
"""As in log.csv.1 or log.csv-20240331."""


def codec_of(name: str) -> str | None:
    return CODECS.get(Path(name).suffix.lower())


def unpacked_name(name: str) -> str:
    return name.rpartition(".")[0] if codec_of(name) else name


def suffix_of(name: str) -> str:
    """The one that names the format."""
    return Path(ROTATION.sub("", unpacked_name(Path(name).name))).suffix.lower()


@dataclass(frozen=True)
class File:
    name: str
    """As the user wrote it."""
    path: Path
    """Absolute, so that another process finds it."""
    encoding: str = "utf-8"
    keys: dict[str, str | None] = field(default_factory=dict)
    """Columns that its folders give it, as in logger=v1/."""
    scratch: Folder | None = None
    """Of a stand-in, which lasts as long as this object."""

    @property
    def zipped(self) -> bool:
        return self.scratch is None and codec_of(self.name) is not None

    @property
    def utf8(self) -> bool:
        return codecs.lookup(self.encoding).name.startswith("utf-8")

    def stand_in(self, encoding: str = "utf-8") -> "File":
        """A scratch file, yet to be written, that goes by this one's name."""
        scratch = Folder()
        return replace(self, path=scratch.path / "copy", encoding=encoding, scratch=scratch)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with needing_room(), self.path.open("rb") as stream:
                yield pa.input_stream(stream, codec_of(self.name)) if self.zipped else stream
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror or error}.") from None
        except UnicodeError:
            raise InputError(f"{self.name} is not {self.encoding} text.\n{NOT_TEXT}") from None

    @contextmanager
    def open_text(self) -> Iterator[IO[Any]]:
        encoding = "utf-8-sig" if self.utf8 else self.encoding
        with self.open() as stream, io.TextIOWrapper(stream, encoding, "surrogateescape") as text:
            yield text

    def lines(self) -> Iterator[str]:
        with self.open_text() as stream:
            for number, line in enumerate(iter(lambda: stream.readline(limits.LINE_BYTES + 1), ""), 1):
                if "\0" in line or not (line.isascii() or _encodable(line)):
                    raise InputError(
                        f"{self.name}, line {number}: this is not {self.encoding} text.\n{NOT_TEXT}"
                    )
                if len(line) > limits.LINE_BYTES:
                    limit = limits.LINE_BYTES >> 20
                    raise InputError(
                        f"{self.name}, line {number}: longer than {limit} MB, the limit for a line."
                    )
                yield line

    def check_text(self) -> None:
        """After a library has balked at the file: raise a located error if the text itself is at fault."""
        for _ in self.lines():
            pass

    @contextmanager
    def plain_copy(self, text: bool) -> Iterator[Path]:
        """An unpacked scratch copy; text becomes UTF-8."""
        with Folder() as folder:
            copy = folder / "copy"
            if text:
                with needing_room(), copy.open("w", encoding="utf-8") as written:
                    written.writelines(self.lines())
            else:
                with self.open() as stream, copy.open("wb") as raw:
                    shutil.copyfileobj(stream, raw)
            yield copy


def _encodable(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True
