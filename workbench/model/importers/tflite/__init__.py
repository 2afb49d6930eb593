"""Reads a TFLite file as an ONNX graph, without TensorFlow. Quantised tensors become Quantize and Dequantize pairs.

An 8-bit convolution becomes `QLinearConv`, and dynamic-range layers compute in floats. The transposes between TFLite's
layout and ONNX's cost nothing. Loops are written out, so a product with a constant first state is free.
"""

import struct
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from workbench.core.errors import InputError
from workbench.model.rebatching import with_batch_found
from workbench.model.source import MAX_FILE_BYTES, Source
from workbench.storage.documents import enough_memory, read_bytes

SUFFIXES = (".tflite", ".lite")
_ADVICE = "Convert a part of the model."
_OTHER_FILES = {
    b"PK\x03\x04": "it is a zip archive, such as a MediaPipe task. Unpack the model from it",
    b"git-lfs": "it is a Git LFS pointer. Fetch the real file with `git lfs pull`",
}


def is_tflite(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES:
        return True
    with suppress(OSError):  # The reader of ONNX says why a file cannot be opened.
        if path.is_file():
            with path.open("rb") as file:
                return _is_marked(file.read(8))
    return False


def _is_marked(content: bytes) -> bool:
    return content[4:8] == b"TFL3"


def read_tflite(path: Path, kept: Collection[str] = ()) -> Source:
    """Tensors named in `kept` become further outputs. Others may exist only with their channels first."""
    from workbench.model.importers.tflite.conversion import Converter
    from workbench.model.importers.tflite.flatbuffer import Reader

    if path.is_fifo() or path.is_char_device():
        raise InputError(f"{path} is a pipe or a device. Save the model as a file.")
    with enough_memory(path, _ADVICE):
        content = bytes(read_bytes(path, MAX_FILE_BYTES, _ADVICE))
        if not _is_marked(content):
            causes = [cause for header, cause in _OTHER_FILES.items() if header in content[:32]]
            causes.append("it lacks the identifier TFL3" if content else "it is empty")
            raise InputError(f"{path} is not a TFLite model: {causes[0]}.")
        try:
            return with_batch_found(Converter(Reader(content).subgraphs()).source(kept))
        except InputError as error:
            raise InputError(f"{path} is not a usable TFLite model: {str(error).rstrip('.')}.") from None
        except (struct.error, ValueError, TypeError, LookupError, AttributeError, OverflowError):
            # The schema's classes follow offsets on trust, and fail in any of these ways.
            raise InputError(f"{path} is truncated or damaged: an offset or a length in it leads nowhere.") from None
