"""The one reader of the text, JSON and YAML files that users write or keep.

Text is UTF-8. A file may have a byte-order mark and CRLF line ends, and may be compressed with gzip. A key that is
given twice, at any depth, is an error that names it. In YAML, `064` is 64 and `1e-9` is a number.
"""

import codecs
import gzip
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from workbench.core.errors import InputError
from workbench.core.units import size_text
from workbench.storage.keys import without_duplicates

# Limit: A JSON file other than instructions, which a network file reaches near 2,700 cores.
# Refused: Describe the mesh by the `network_*` fields, or remove a SimDIT spec's tilings and instructions.
MAX_JSON_BYTES = 256 * 2**20
# Limit: A hardware file in YAML. Refused: Describe a large mesh by the `network_*` fields, not by a table.
MAX_YAML_BYTES = 32 * 2**20
# Limit: Values in one such JSON or YAML file.
# Refused: Leave out a network's table, or a spec's tilings and instructions.
MAX_VALUES = 20_000_000
# Limit: Levels of nesting in YAML.
# Refused: Nest less, as no format needs so many. An alias may stand only for a single value.
MAX_DEPTH = 64
_HELD_BYTES = 384 * 2**20  # of a stream whose size is not known yet
_SURELY_OVER = 1.25  # times the limit, for a size that is only projected


def read_bytes(path: Path, limit_bytes: int, advice: str) -> bytearray:
    """A file, plain or gzip, without its byte-order mark. `advice` says how to go on when it is over the limit."""
    with enough_memory(path, advice):
        try:
            content = _read(path, limit_bytes, advice)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{path} is a truncated or damaged gzip file: {error}.") from None
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if content.startswith(codecs.BOM_UTF8):
        del content[: len(codecs.BOM_UTF8)]
    return content


def _read(path: Path, limit_bytes: int, advice: str) -> bytearray:
    """A gzip file does not state its size reliably, so a large one is measured and then read again."""
    excess = f"more than the limit of {size_text(limit_bytes)}. {advice}"
    with path.open("rb") as file:
        if (stored_bytes := os.fstat(file.fileno()).st_size) > limit_bytes:
            raise InputError(f"{path} holds {excess}")
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        content, size = bytearray(), 0
        while chunk := stream.read(2**20):
            if (size := size + len(chunk)) > limit_bytes:
                raise InputError(f"{path} holds {excess}")
            if size <= _HELD_BYTES or not file.seekable():
                content += chunk
            elif (expected := size * stored_bytes // file.tell()) > _SURELY_OVER * limit_bytes:
                raise InputError(f"Judging by its start, {path} unpacks to {size_text(expected)}, {excess}")
        if size > len(content):
            del content
            content = bytearray(size)
            stream.seek(0)
            for start in range(0, size, 2**20):
                stream.readinto(memoryview(content)[start : start + 2**20])
        return content


@contextmanager
def enough_memory(path: Path, advice: str) -> Iterator[None]:
    """For a file that is below its limit, and still more than this machine can hold."""
    try:
        yield
    except MemoryError:
        raise InputError(f"There is not enough free memory to read {path}. {advice}") from None


def read_json(path: Path, advice: str) -> Any:
    content = read_bytes(path, MAX_JSON_BYTES, advice)
    with enough_memory(path, advice):
        return parse_json(content, str(path), advice)


def parse_json(content: bytes | bytearray, where: str, advice: str = "") -> Any:
    _check_value_count(content, where, advice)
    try:
        return json.loads(content, object_pairs_hook=without_duplicates)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    except RecursionError:
        raise InputError(f"{where} is nested far more deeply than its format allows.") from None
    except ValueError as error:
        raise InputError(f"{where} is not valid JSON: {error}.") from None


def _check_value_count(content: bytes | bytearray, where: str, advice: str) -> None:
    # A value follows a comma or, if it is the first of its list or object, a bracket.
    if len(content) > MAX_VALUES and sum(map(content.count, b",[{")) > MAX_VALUES:
        raise InputError(f"{where} holds more than the limit of {MAX_VALUES:,} values. {advice}")


def read_yaml(path: Path, advice: str) -> Any:
    """Every scalar stays text for its field to read, since YAML 1.1 takes `064` for octal and `1e-9` for a word."""
    content = bytes(read_bytes(path, MAX_YAML_BYTES, advice))
    events = yaml.parse(content, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    with enough_memory(path, advice):
        try:
            documents = [_value(next(events), events, {}, 0) for e in events if isinstance(e, yaml.DocumentStartEvent)]
        except InputError as error:
            raise InputError(f"{path}, {error}") from None
        except yaml.YAMLError as error:
            problem = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
            raise InputError(f"{path} is not valid YAML: {problem}.") from None
    documents = [document for document in documents if document != ""]
    if len(documents) > 1:
        raise InputError(f"{path} holds {len(documents)} documents, divided by `---`. Keep one to a file.")
    return documents[0] if documents else None


def _value(event: Any, events: Iterator[Any], anchors: dict[str, str], depth: int) -> Any:
    """Built from the parser's events, since its own builder follows any depth and any alias until memory ends."""
    if isinstance(event, yaml.ScalarEvent):
        if event.anchor:
            anchors[event.anchor] = event.value
        return event.value
    line = f"line {event.start_mark.line + 1}"
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise InputError(f"{line}: the alias *{event.anchor} does not stand for a single value. Write it out.")
        return anchors[event.anchor or ""]
    if depth >= MAX_DEPTH:
        raise InputError(f"{line}: this is nested more than {MAX_DEPTH} levels deep.")
    items, mapping = [], {}
    while not isinstance(inner := next(events), yaml.CollectionEndEvent):
        item = _value(inner, events, anchors, depth + 1)
        if isinstance(event, yaml.SequenceStartEvent):
            items.append(item)
        elif (key := str(item)) in mapping:
            raise InputError(f"line {inner.start_mark.line + 1}: the key {key!r} is given twice.")
        else:
            mapping[key] = _value(next(events), events, anchors, depth + 1)
    return items if isinstance(event, yaml.SequenceStartEvent) else mapping
