"""Saved files: versioned JSON, written atomically and checked on load.

A file holds the fields of one frozen dataclass. Their annotations are the schema, and each class's
`__post_init__` checks what types cannot. Changing a saved field needs a new `VERSION` and a migration.
"""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

import pwlnn
from pwlnn.errors import FileError, OptionError, PwlnnError
from pwlnn.files import PathLike, write_file

VERSION = 1
MAX_BYTES = 100_000_000

# The public class behind each kind of file. It is imported only when such a file is read or written.
KINDS = {"model": "Model", "controller": "PID", "network": "Network", "classifier": "Classifier"}


class _Envelope(msgspec.Struct):
    format: str
    version: int
    kind: str = ""
    content: msgspec.Raw = msgspec.Raw(b"null")


def encode(value: object) -> bytes:
    """The saved form of a model, controller, network or classifier."""
    kind = next((kind for kind, name in KINDS.items() if type(value).__name__ == name), None)
    if kind is None:
        raise OptionError(f"Cannot save a {type(value).__name__}. Give a {', '.join(KINDS)}.")
    content = msgspec.json.encode(value, enc_hook=lambda array: array.tolist())
    return msgspec.json.encode(_Envelope("pwlnn", VERSION, kind, msgspec.Raw(content))) + b"\n"


def save(value: object, path: PathLike) -> None:
    """Write a model, controller, network or classifier to a JSON file."""
    write_file(path, encode(value))


def load(path: PathLike, *kinds: str) -> Any:
    """Read what `save` wrote. If `kinds` are named ("model", "controller", ...), it must be one of them."""
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise FileError(
                f"{path} is over {MAX_BYTES // 10**6} MB, which no saved model is. Check the path."
            )
        envelope = msgspec.json.decode(Path(path).read_text(encoding="utf-8-sig"), type=_Envelope)
        if envelope.format == "pwlnn" and envelope.version > VERSION:
            raise FileError(
                f"{path} has format version {envelope.version}, and this pwlnn reads up to {VERSION}. "
                "Upgrade pwlnn."
            )
        if envelope.format != "pwlnn" or envelope.version < 1 or envelope.kind not in KINDS:
            raise ValueError("its format, version or kind is unknown")
        if kinds and envelope.kind not in kinds:
            raise FileError(f"{path} holds a {envelope.kind}. Give a {' or '.join(kinds)} here.")
        schema = getattr(pwlnn, KINDS[envelope.kind])
        return msgspec.json.decode(envelope.content, type=schema, dec_hook=_array)
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (msgspec.MsgspecError, PwlnnError, ValueError, OverflowError, RecursionError) as error:
        raise FileError(
            f"{path} is damaged, or pwlnn did not save it: {str(error).rstrip('.')}. "
            "Restore it from a copy, or make it again."
        ) from None


def _array(_: type, values: Any) -> Any:
    return np.array(values, dtype=np.float64)
