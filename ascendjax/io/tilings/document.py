"""Tilings as JSON: the bare fields, or an object that holds them under `fields`."""

import difflib

from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import TConv3DApiTiling
from ascendjax.core.errors import AscendError
from ascendjax.io.text import Json, whole_numbers
from ascendjax.io.tilings.fields import KNOWN, StoredTiling, refuse_the_950, split_from, tiling_from

FORMAT_VERSION = 1


def tiling_document(t: TConv3DApiTiling, setting: Setting | None = None) -> dict[str, Json]:
    context: dict[str, Json] = {}
    if setting is not None:
        parts = {"batch": setting.batch, "dtype": setting.dtype.name, "bias": setting.bias}
        context = {"soc": setting.soc.name}
        context |= {name: part for name, part in parts.items() if name not in setting.assumed}
        context |= {"hf32": True} if setting.hf32 else {}
        context |= {"split": setting.split._asdict()} if setting.split else {}
    return {"format_version": FORMAT_VERSION, **context, "fields": dict(vars(t))}


def parse_document(document: Json, where: str) -> list[StoredTiling]:
    """One tiling, a list of them, or an object with such a list under `tilings`."""
    _require_known_version(document, where)
    if isinstance(document, dict) and "fields" not in document:
        document = document.get("tilings", document)
    if not isinstance(document, list):
        return [_parse_one(document, where)]
    if not document:
        raise AscendError(f"{where} holds no tiling.")
    return [_parse_one(item, f"{where}: tiling {index}") for index, item in enumerate(document)]


def _require_known_version(document: Json, where: str) -> None:
    found = document.get("format_version", 1) if isinstance(document, dict) else 1
    if not isinstance(found, int | float):
        raise AscendError(f"{where}: format_version is {found!r}; write it as a number, such as 1.")
    if found != FORMAT_VERSION:
        raise AscendError(
            f"{where} has format_version {found!r}, and this release reads {FORMAT_VERSION}; "
            "upgrade ascendjax."
        )


def _parse_one(document: Json, where: str) -> StoredTiling:
    _require_known_version(document, where)
    fields = document.get("fields", document) if isinstance(document, dict) else None
    if not isinstance(fields, dict):
        raise AscendError(f"{where} must be a JSON object of fields, or hold one under `fields`.")
    refuse_the_950(fields, where)
    values = {name: whole_numbers(value) for name, value in fields.items()}
    for name, value in values.items():
        if name not in KNOWN:
            close = difflib.get_close_matches(name, KNOWN, n=1)
            hint = f"; did you mean {close[0]}?" if close else "."
            raise AscendError(f"{where} has the unknown field {name!r}{hint}")
        if not isinstance(value, int):
            raise AscendError(f"{where}: {name} is {value!r}, not a whole number.")
    setting = {
        k: whole_numbers(document[k])
        for k in ("soc", "batch", "dtype", "bias", "hf32")
        if k in document
    }
    if "bias_dtype" in document:
        setting.setdefault("bias", document["bias_dtype"] is not None)
    stored = tiling_from(values, where)
    split = (
        split_from(document["split"], where) if isinstance(document.get("split"), dict) else None
    )
    return StoredTiling(stored.tiling, stored.setting | setting, split)
