"""Bytes to lines of text, and the errors on the way."""

import codecs
import gzip
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from offpolicy.data import limits
from offpolicy.errors import InputError

NOT_TEXT = "Name its encoding with --encoding (such as cp1252 or utf-16), or its format with --format."


@dataclass(frozen=True)
class File:
    name: str
    """As the user wrote it."""
    path: Path
    """Absolute, so that another process finds it."""
    encoding: str = "utf-8"

    @property
    def zipped(self) -> bool:
        return self.path.suffix.lower() == ".gz"

    @property
    def utf8(self) -> bool:
        return codecs.lookup(self.encoding).name.startswith("utf-8")

    @contextmanager
    def open(self, mode: str, **options: Any) -> Iterator[IO[Any]]:
        try:
            opener: Any = gzip.open if self.zipped else open
            with opener(self.path, mode, **options) as stream:
                yield stream
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(
                f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}."
            ) from None
        except UnicodeError:
            raise InputError(f"{self.name} is not {self.encoding} text.\n{NOT_TEXT}") from None

    def lines(self) -> Iterator[str]:
        encoding = "utf-8-sig" if self.utf8 else self.encoding
        with self.open("rt", encoding=encoding, errors="surrogateescape") as stream:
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
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder) / "copy"
            if text:
                with copy.open("w", encoding="utf-8") as written:
                    written.writelines(self.lines())
            else:
                with self.open("rb") as stream, copy.open("wb") as raw:
                    shutil.copyfileobj(stream, raw)
            yield copy


def _encodable(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True
