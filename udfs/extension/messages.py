"""The wire protocol between the shim and the worker. `shim/shim.h` and `shim/message.c` are the counterparts.

A message is a header (type, payload size) and a sequence of fields, in native byte order. A field is a 64-bit integer,
or a size followed by that many bytes and padding to a multiple of 8. Text is NUL-terminated UTF-8.
"""

import struct
from enum import IntEnum
from typing import BinaryIO

import pyarrow as pa

# Increment on any change. The header, ERROR and HANDSHAKE's first field must never change: they report a mismatch.
PROTOCOL_VERSION = 1

_HEADER = struct.Struct("QQ")
_INTEGER = struct.Struct("Q")

type Field = int | str | pa.Buffer | None


class MessageType(IntEnum):
    """Each request receives OK or ERROR. The comments list the request's fields, then those of its OK reply."""

    OK = 1
    ERROR = 2  # text
    HANDSHAKE = 3  # protocol version, host flags -> nothing
    LOAD = 4  # nothing -> host flags. Before it replies, the worker sends the next two types as requests.
    RUN_QUERY = 5  # SQL -> schema and columns of each chunk
    CREATE_FUNCTION = 6  # name, signature, a query of the return type, arity, volatile -> nothing
    CALL = 7  # signature, schema of arguments and result, arguments -> resource ID or 0, row count, buffers
    RELEASE = 8  # resource ID -> nothing


class MessageReader:
    """Reads a payload's fields in order."""

    def __init__(self, payload: bytes) -> None:
        self._buffer = pa.py_buffer(payload)
        self._words = memoryview(payload).cast("Q")
        self._word_index = 0

    def has_fields(self) -> bool:
        return self._word_index < len(self._words)

    def read_integer(self) -> int:
        self._word_index += 1
        return self._words[self._word_index - 1]

    def read_buffer(self) -> pa.Buffer | None:
        """Return a zero-copy slice of the payload, or None for an empty field."""
        start = self._word_index + 1
        size = self._words[start - 1]
        self._word_index = start + (size + 7) // 8
        return self._buffer.slice(start * 8, size) if size else None

    def read_bytes(self) -> bytes:
        buffer = self.read_buffer()
        return b"" if buffer is None else buffer.to_pybytes()

    def read_text(self) -> str:
        return self.read_bytes()[:-1].decode(errors="replace")


def encode_message(message_type: MessageType, *fields: Field) -> bytes:
    """None is encoded as an empty buffer."""
    parts = []
    for field in fields:
        if field is None or isinstance(field, int):
            parts.append(_INTEGER.pack(field or 0))
        else:
            data = field.encode(errors="replace") + b"\0" if isinstance(field, str) else field
            parts += _INTEGER.pack(len(data)), data, bytes(-len(data) % 8)
    return b"".join([_HEADER.pack(message_type, sum(map(len, parts))), *parts])


class Channel:
    """A connection to the shim, used by one thread. Both methods raise EOFError once the host has closed it."""

    def __init__(self, reader: BinaryIO, writer: BinaryIO) -> None:
        self._reader, self._writer = reader, writer

    def send_message(self, message: bytes) -> None:
        try:
            self._writer.write(message)
            self._writer.flush()
        except OSError as error:
            raise EOFError from error

    def receive_message(self) -> tuple[int, MessageReader]:
        message_type, payload_size = _HEADER.unpack(self._read_exactly(_HEADER.size))
        return message_type, MessageReader(self._read_exactly(payload_size))

    def _read_exactly(self, size: int) -> bytes:
        try:
            data = self._reader.read(size)
        except OSError as error:
            raise EOFError from error
        if len(data) < size:
            raise EOFError
        return data
