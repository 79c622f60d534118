"""`save` and `load`."""

import re
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, get_args

import msgspec
import numpy as np

import pwlnn
from pwlnn.controllers.single_loop import SingleLoop
from pwlnn.errors import FileError, OptionError, PwlnnError
from pwlnn.files import PathLike, saved_kind, write_file
from pwlnn.storage.migration import STEPS
from pwlnn.storage.schema import KINDS, VERSION, Saved, schema_from_fields

MAX_BYTES = 100_000_000


class _Envelope(msgspec.Struct):
    format: str
    version: int
    kind: str = ""
    content: Any = None


def save(value: object, path: PathLike) -> None:
    """Write a model, controller, network or classifier to a JSON file."""
    if isinstance(value, SingleLoop):
        kind, schema = f"{value.kind} controller", schema_from_fields(type(value))
    elif kind := next((kind for kind, (_, name) in KINDS.items() if type(value).__name__ == name), ""):
        schema = KINDS[kind][0]
    else:
        raise OptionError(f"Cannot save a {type(value).__name__}. Give a {', '.join(KINDS)}.")
    envelope = _Envelope("pwlnn", VERSION, kind, _content(value, schema))
    write_file(
        path, msgspec.json.encode(envelope, enc_hook=lambda array: array.tolist()) + b"\n", saved_kind(kind)
    )


def load(path: PathLike, *kinds: str) -> Any:
    """Read what `save` wrote. If `kinds` are named ("model", "controller", ...), it must be one of them."""
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise FileError(
                f"{path} is over {MAX_BYTES // 10**6} MB, which no saved model is. Check the path."
            )
        file = msgspec.json.decode(Path(path).read_text(encoding="utf-8-sig"), type=_Envelope)
        if file.format == "pwlnn" and file.version > VERSION:
            raise FileError(
                f"{path} has format version {file.version}, and this pwlnn reads up to {VERSION}. "
                "Upgrade pwlnn."
            )
        if file.format != "pwlnn" or file.version < 1:
            raise ValueError("its format or version is unknown")
        schema, public = _classes(file.kind)
        if kinds and file.kind.rpartition(" ")[2] not in kinds and file.kind not in kinds:
            raise FileError(f"{path} holds a {file.kind}. Give a {' or '.join(kinds)} here.")
        return msgspec.convert(_checked(file, schema, path), public, from_attributes=True, dec_hook=_array)
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (msgspec.MsgspecError, PwlnnError, ValueError, OverflowError, RecursionError) as error:
        raise FileError(
            f"{path} is damaged, or pwlnn did not save it: {str(error).rstrip('.')}. "
            "Restore it from a copy, or make it again."
        ) from None


def _classes(kind: str) -> tuple[type[Saved], type]:
    """The schema of a kind of file, and the class that it is loaded as."""
    if kind in KINDS:
        return KINDS[kind][0], getattr(pwlnn, KINDS[kind][1])
    for name in pwlnn.__all__:  # type: ignore[attr-defined]  # A controller is known once its module is loaded.
        getattr(pwlnn, name)
    for public in SingleLoop.__subclasses__():
        if kind == f"{public.kind} controller":
            return schema_from_fields(public), public
    raise ValueError(f'its kind, "{kind}", is unknown')


def _checked(file: _Envelope, schema: Any, path: PathLike) -> Saved:
    """The file's content in the present version's schema."""
    for version in range(file.version, VERSION):
        try:
            STEPS.get((version, file.kind), lambda _: None)(file.content)
        except (LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
            raise ValueError(f"it is no {file.kind} of version {version} ({error!r})") from None
    try:
        return msgspec.convert(file.content, schema, dec_hook=_array)
    except msgspec.ValidationError as error:
        unknown = re.fullmatch(r"Object contains unknown field `(.*?)`(?: - at `\$\.(.*)`)?", str(error))
        if not unknown:
            raise
    name, place = unknown.groups("")
    for part in re.findall(r"[a-z]\w*", place):
        schema = _fields(schema)[part]
    close = get_close_matches(name.lower(), _fields(schema), n=1)
    raise FileError(
        f'{path} has the field "{name}"{f" in {place}" if place else ""}, which a {file.kind} does not have. '
        + (f'Did you mean "{close[0]}"?' if close else f"The fields are {', '.join(_fields(schema))}.")
    )


def _content(value: Any, schema: type[Saved] | None) -> Any:
    if schema is None or value is None:
        return value
    if isinstance(value, tuple | list):
        return [_content(one, schema) for one in value]
    return {name: _content(getattr(value, name), inner) for name, inner in _fields(schema).items()}


@cache
def _fields(schema: type[Saved]) -> dict[str, type[Saved] | None]:
    """Each field's name, and the schema of the objects that it holds, if it holds any."""

    def within(hint: Any) -> type[Saved] | None:
        return (
            hint if isinstance(hint, type(Saved)) else next(filter(None, map(within, get_args(hint))), None)
        )

    return {field.name: within(field.type) for field in msgspec.structs.fields(schema)}


def _array(_: type, values: Any) -> Any:
    return np.asarray(values, dtype=np.float64)
