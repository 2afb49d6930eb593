"""Instructions as JSON. A program repeats few distinct ones, so each distinct text is read or written once.

In JSON, an instruction is an object such as
`{"op": "ld", "rd": 1, "rs1": 2, "size": 64, "offset": {"offset_select": 0, "offset_value": 0}}`. As in pimsim-nn, a
missing operand is 0, and one that the opcode lacks is passed over.
"""

import re
import struct
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from workbench.core.errors import InputError
from workbench.core.options import suggestion
from workbench.crossbar.executable import check_instruction_count
from workbench.crossbar.isa import FUNCTIONS, INSTRUCTION, OPERANDS, REGISTER_COUNT, Op, operands
from workbench.storage.documents import parse_json
from workbench.storage.keys import as_number, ignored_keys, keyed, shown, whole_number, without_duplicates

_OPCODES = {opcode.name.lower(): opcode for opcode in Op}
_RECORD = struct.Struct("<BBBBiiii")
_OFFSET_KEYS = {"offset_select", "offset_value"}
# PIMCOMP writes operands that an instruction does not have.
_ANY_KEY = {"op", "offset"}.union(*OPERANDS.values()) - _OFFSET_KEYS
_TRUTHS = {"true": 1, "false": 0}
_TRUTH = re.compile(b"true|false")
# A list is worked on in pieces, so that the memory beside its text does not grow with it.
_PIECE_BYTES = 4 * 2**20
_PIECE_INSTRUCTIONS = 2**17
_MOST_REMEMBERED = 2**19
_BETWEEN_OBJECTS = re.compile(rb"\}\s*(,)\s*\{")
_LIST_START = re.compile(rb"\s*(null\s*$|\[\s*[{\]])")


class _Key:
    """Equal only to itself, so that an object keeps a key that is given twice."""

    def __init__(self, kind: type, name: str) -> None:
        self.name = name


def split_object(content: bytearray, where: str) -> dict[str, msgspec.Raw]:
    """The keys of a JSON object, each with the text of its value."""
    parts = _decode(content, dict[_Key, msgspec.Raw], where)
    return keyed(without_duplicates([(key.name, text) for key, text in parts.items()]), where)


def _decode(content: bytes | bytearray | memoryview, shape: Any, where: str) -> Any:
    try:
        return msgspec.json.decode(content, type=shape, dec_hook=_Key)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{where} is not a program's JSON, in UTF-8: {error}.") from None


class InstructionReader(dict[bytes, bytes]):
    """Reads the lists of one program. As a mapping, it holds the record for the text of each instruction met."""

    def __init__(self) -> None:
        self.count = 0
        self.ignored: set[str] = set()

    def read(self, content: bytearray | msgspec.Raw, core: int) -> Iterator[bytes]:
        """One core's `INSTRUCTION` records, in pieces."""
        first = self.count
        for piece in _pieces(memoryview(content), f"core {core}"):
            check_instruction_count(self.count + len(piece))
            if len(self) > _MOST_REMEMBERED:
                self.clear()
            try:
                yield b"".join(map(self.__getitem__, map(bytes, piece)))
            except InputError as error:
                number = next(number for number, text in enumerate(piece) if bytes(text) not in self)
                raise InputError(f"core {core}, instruction {self.count - first + number}: {error}") from None
            self.count += len(piece)

    def __missing__(self, text: bytes) -> bytes:
        record = self[text] = _plain_record(text) or self._record(text)
        return record

    def _record(self, text: bytes) -> bytes:
        given = keyed(parse_json(text, "in its text"), "An instruction")
        if "op" not in given:
            raise InputError(f"It needs an `op`, and has {', '.join(given)[:80] or 'nothing'}.")
        opcode = _OPCODES[_known(given["op"], _OPCODES, "opcode")]
        self.ignored.update(ignored_keys(given, _KEYS[opcode], _ANY_KEY))
        if "offset" in _KEYS[opcode]:
            offset = keyed(given.get("offset", {}), "offset")
            self.ignored.update(ignored_keys(offset, _OFFSET_KEYS, prefix="offset."))
            given |= {key: offset.get(key, 0) for key in _OFFSET_KEYS}
        values = (_operand(opcode, name, given.get(name, 0)) if name else 0 for name in _LAYOUTS[opcode])
        return _RECORD.pack(opcode, *values)


def _plain_record(text: bytes) -> bytes | None:
    """The quick way, for an instruction as compilers write it. Anything else, right or wrong, gives None."""
    try:
        given = msgspec.json.decode(text)
        opcode, offset = _OPCODES[given["op"]], given.get("offset", {})
        is_plain = text.count(b":") == len(given) + len(offset) and not _TRUTH.search(text)  # So no key is there twice.
        if is_plain and given.keys() <= _ANY_KEY and offset.keys() <= _OFFSET_KEYS and opcode not in FUNCTIONS:
            values = given | offset if "offset" in _KEYS[opcode] else given
            return _RECORD.pack(opcode, *map(values.get, _LAYOUTS[opcode], repeat(0)))
    except (KeyError, TypeError, AttributeError, ValueError, struct.error, msgspec.DecodeError):
        pass
    return None


def _pieces(text: memoryview, where: str) -> Iterator[list[msgspec.Raw]]:
    if not _LIST_START.match(text):
        raise InputError(f"{where} must be a list of objects, one for each instruction.")
    start, opening = 0, b""
    while cut := _BETWEEN_OBJECTS.search(text, start + _PIECE_BYTES):
        try:
            piece = _decode(b"".join([opening, text[start : cut.start(1)], b"]"]), list[msgspec.Raw], where)
        except InputError:  # The cut was inside an instruction, or there is a fault, which the rest will show.
            break
        yield piece
        start, opening = cut.end(1), b"["
    yield _decode(opening + text[start:] if opening else text, list[msgspec.Raw] | None, where) or []


def _operand(opcode: Op, name: str, given: Any) -> int:
    if name == "function":
        return FUNCTIONS[opcode].index(_known(given, FUNCTIONS[opcode], "function"))
    if name in ("rd", "rs1"):
        return whole_number(given, name, 0, REGISTER_COUNT - 1)
    if name == "imm" and abs(number := as_number(given)) < 2**31:
        return int(number)  # PIMCOMP writes fractions, which pimsim-nn cuts off.
    if name in ("relu", "by_rows"):
        given = _TRUTHS.get(str(given).strip().lower(), given)
    if OPERANDS[opcode].get(name) == "flags":
        return whole_number(given, name, 0, 255)
    return whole_number(given, name, -(2**31), 2**31 - 1)


def _known(given: Any, names: Any, what: str) -> str:
    if (name := str(given).strip().lower()) not in names:
        raise InputError(f"unknown {what} {shown(given)}.{suggestion(name[:40], names)}")
    return name


def encode_instructions(instructions: np.ndarray) -> Iterator[bytes]:
    """A JSON list, in pieces."""
    yield b"["
    for start in range(0, len(instructions), _PIECE_INSTRUCTIONS):
        records = instructions[start : start + _PIECE_INSTRUCTIONS].tolist()
        lines = {record: _encode(record) for record in set(records)}
        yield b",\n" * bool(start) + b",\n".join(map(lines.__getitem__, records))
    yield b"]"


def _encode(instruction: tuple[int, ...]) -> bytes:
    opcode = Op(instruction[0])
    values: dict[str, Any] = {"op": opcode.name.lower()}
    for name, value in operands(instruction).items():
        (values.setdefault("offset", {}) if _is_nested(opcode, name) else values)[name] = value
    if opcode == Op.SEND and instruction[2]:
        values["rs1"] = instruction[2]
    return msgspec.json.encode(values)


def _is_nested(opcode: Op, name: str) -> bool:
    return name in _OFFSET_KEYS and "offset_select" in OPERANDS[opcode]


_KEYS = {
    opcode: {"op", *("offset" if _is_nested(opcode, name) else name for name in names)}
    for opcode, names in OPERANDS.items()
}


def _layout(opcode: Op) -> list[str | None]:
    """The operand in each field of a record, after the opcode."""
    names = {field: name for name, field in OPERANDS[opcode].items()}
    if opcode == Op.SEND:
        names["rs1"] = "rs1"  # pimsim-nn's hazard check reads it.
    return [names.get(field) for field in INSTRUCTION.names or ()][1:]


_LAYOUTS = {opcode: _layout(opcode) for opcode in Op}
