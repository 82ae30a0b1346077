"""Tilings as JSON: the bare fields, an object with them under `fields`, or the operator's data."""

import difflib

from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import TConv3DApiTiling
from ascendjax.core.errors import AscendError
from ascendjax.io.text import Json, whole_floats_to_ints
from ascendjax.io.tilings.binary import operator_tiling
from ascendjax.io.tilings.fields import (
    KNOWN_FIELDS,
    StoredTiling,
    refuse_950_tiling,
    split_from_fields,
    tiling_from_fields,
)

FORMAT_VERSION = 1
_SETTING_KEYS = ("soc", "batch", "dtype", "bias", "hf32")


def tiling_document(tiling: TConv3DApiTiling, setting: Setting | None = None) -> dict[str, Json]:
    """Return the JSON object for a tiling, with those parts of `setting` that were not assumed."""
    document: dict[str, Json] = {"format_version": FORMAT_VERSION}
    if setting is not None:
        document["soc"] = setting.soc.name
        parts = {"batch": setting.batch, "dtype": setting.dtype.name, "bias": setting.bias}
        document |= {name: part for name, part in parts.items() if name not in setting.assumed}
        if setting.hf32:
            document["hf32"] = True
        if setting.split is not None:
            document["split"] = setting.split._asdict()
    document["fields"] = dict(vars(tiling))
    return document


def parse_document(document: Json, where: str) -> list[StoredTiling]:
    """Return the tilings of a JSON file. Any error starts with `where`."""
    return [stored for stored, _ in parse_items(document, where)]


def parse_items(document: Json, where: str) -> list[tuple[StoredTiling, dict[str, Json]]]:
    """Return each tiling of a JSON file, with the object that it came from.

    The file holds one tiling, a list of them, or an object with such a list under `tilings`.
    """
    _require_known_version(document, where)
    if isinstance(document, dict) and "fields" not in document:
        document = document.get("tilings", document)
    if not isinstance(document, list):
        return [(_parse_tiling(document, where), document)]
    if not document:
        raise AscendError(f"{where} holds no tiling.")
    return [
        (_parse_tiling(item, f"{where}: tiling {index}"), item)
        for index, item in enumerate(document)
    ]


def _require_known_version(document: Json, where: str) -> None:
    if not isinstance(document, dict):
        return
    version = document.get("format_version", 1)
    if not isinstance(version, int | float):
        raise AscendError(
            f"{where}: format_version is {version!r}; write it as a number, such as 1."
        )
    if version != FORMAT_VERSION:
        raise AscendError(
            f"{where} has format_version {version!r}, and this release reads {FORMAT_VERSION}; "
            "upgrade ascendjax."
        )


def _parse_tiling(item: Json, where: str) -> StoredTiling:
    _require_known_version(item, where)
    operator_data = _parse_operator_data(item, where)
    if operator_data is not None:
        return operator_data
    fields = item.get("fields", item) if isinstance(item, dict) else None
    if not isinstance(fields, dict):
        raise AscendError(f"{where} must be a JSON object of fields, or hold one under `fields`.")
    refuse_950_tiling(fields, where)
    values = {name: _parse_field(name, value, where) for name, value in fields.items()}
    stored = tiling_from_fields(values, where)

    # A null means the same as no value at all.
    given = [key for key in _SETTING_KEYS if item.get(key) is not None]
    setting = {key: whole_floats_to_ints(item[key]) for key in given}
    if "bias" not in item and "bias_dtype" in item:
        setting["bias"] = item["bias_dtype"] is not None
    split = None
    if isinstance(item.get("split"), dict):
        split = split_from_fields(item["split"], where)
    return StoredTiling(stored.tiling, stored.setting | setting, split)


def _parse_operator_data(item: Json, where: str) -> StoredTiling | None:
    """Read the operator's struct as JSON, or return None if `item` is something else.

    Its two parts are known by their members, since their own names differ between releases.
    """
    if not isinstance(item, dict) or "fields" in item:
        return None
    parts = [value for value in item.values() if isinstance(value, dict)]
    tilings = [part for part in parts if "kL0" in part]
    runs = [part for part in parts if "batchDim" in part and "kL0" not in part]
    # Only the operator has this member, so it marks a struct whose parts are not kept apart.
    if "singleCoreBatch" in item:
        tilings = [item]
        runs = [item] if "batchDim" in item else []
    if len(tilings) != 1 or len(runs) > 1:
        return None
    fields = _whole_numbers(tilings[0], where)
    run = _whole_numbers(runs[0], where) if runs else {}
    return operator_tiling(fields, run, where)


def _whole_numbers(members: dict[str, Json], where: str) -> dict[str, int]:
    return {name: _whole_number(name, value, where) for name, value in members.items()}


def _parse_field(name: str, value: Json, where: str) -> int:
    """Return a field's value as an int, and refuse a name that no tiling has."""
    if name not in KNOWN_FIELDS:
        close = difflib.get_close_matches(name, KNOWN_FIELDS, n=1)
        hint = f"; did you mean {close[0]}?" if close else "."
        raise AscendError(f"{where} has the unknown field {name!r}{hint}")
    return _whole_number(name, value, where)


def _whole_number(name: str, value: Json, where: str) -> int:
    number = whole_floats_to_ints(value)
    if not isinstance(number, int):
        raise AscendError(f"{where}: {name} is {number!r}, not a whole number.")
    return number
