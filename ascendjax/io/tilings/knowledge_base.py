"""The operator's tuned entries: a JSON object on each line, in a file named for its chip.

An entry holds a key under `info_dict`, which describes a layer, and its tiling under `knowledge`.
"""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.check import check_tiling
from ascendjax.conv.tiling.core_split import operator_split
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.chips import Soc, get_soc
from ascendjax.core.errors import AscendError
from ascendjax.io.text import Json, parse_json, read_text, whole_floats_to_ints
from ascendjax.io.tilings.fields import (
    NamedTiling,
    StoredTiling,
    UnmodelledTiling,
    refuse_950_tiling,
    split_from_fields,
    tiling_from_fields,
)

_FILE_NAME = re.compile(r"(?P<chip>Ascend[\w-]+?)_\d+_AiCore_", re.IGNORECASE)
# The entries may have been put into a JSON list, whose brackets and commas are passed over.
_ENTRY_START = re.compile(r"[^\s,\[\]]")

# These are the vendor's numbers for types and formats.
_DTYPE_CODES = {"float32": 0, "float16": 1, "bfloat16": 27}
_NO_BIAS = 0
_NCDHW = 30
_NDC1HWC0 = 32
_FRACTAL_Z_3D = 33

_ENTRY_SPELLINGS = {"padUp": "padTop", "padDown": "padBottom"}
_POINTWISE_NOTE = (
    "It is for the pointwise path, whose buffers and times are not those that are shown."
)
_BYPASS_NOTE = "Its kBL1 is 0, and the operator divides by an entry's kBL1; tune the layer again."


class _Entry(NamedTuple):
    line: int
    """Where it starts in its file, or 0 if it is new."""
    text: str
    """Its JSON on one line, exactly as the file has it where possible."""
    data: dict[str, Json]


def parse_knowledge_base(text: str, path: Path) -> list[StoredTiling | UnmodelledTiling]:
    """Return for each entry in the text of the file `path` its tiling, or why it is skipped."""
    chip = _chip_in_file_name(path)
    found: list[StoredTiling | UnmodelledTiling] = []
    for entry in _split_entries(text, path):
        try:
            found.append(_parse_entry(entry.data, chip, f"{path}, line {entry.line},"))
        except UnmodelledTiling as reason:
            found.append(reason)
    return found


def _chip_in_file_name(path: Path) -> Soc | None:
    """Return the chip that a file is named for, or None if its name gives none that we know."""
    match = _FILE_NAME.search(path.name)
    if match is None:
        return None
    try:
        return get_soc(match["chip"])
    except AscendError:
        return None


def _split_entries(text: str, path: Path) -> Iterator[_Entry]:
    """Yield each entry of a file's text. An editor may have spread one over several lines."""
    decoder = json.JSONDecoder()
    line = 1
    end = 0
    while True:
        match = _ENTRY_START.search(text, end)
        if match is None:
            return
        start = match.start()
        line += text.count("\n", end, start)
        try:
            _, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise AscendError(f"{path} is not one JSON object after another: {error}.") from None

        source = text[start:end]
        data = parse_json(source, path)
        if not _has_key_and_knowledge(data):
            raise AscendError(f"{path}, line {line}: an entry needs info_dict and knowledge.")
        yield _Entry(line, json.dumps(data) if "\n" in source else source, data)
        line += source.count("\n")


def _has_key_and_knowledge(data: Json) -> bool:
    if not isinstance(data, dict):
        return False
    return isinstance(data.get("info_dict"), dict) and isinstance(data.get("knowledge"), dict)


def _parse_entry(entry: dict[str, Json], chip: Soc | None, where: str) -> StoredTiling:
    key = {name: whole_floats_to_ints(value) for name, value in entry["info_dict"].items()}
    fields = {name: whole_floats_to_ints(value) for name, value in entry["knowledge"].items()}
    refuse_950_tiling(fields, where)
    # No field of an entry holds C0, so the key alone tells the type.
    code = key.get("aDtype")
    dtype = next((name for name in _DTYPE_CODES if _DTYPE_CODES[name] == code), None)
    is_conv3d = "conv3d" in str(entry.get("op", "Conv3D")).lower()
    if is_conv3d and isinstance(code, str):
        raise UnmodelledTiling(f"{where} gives aDtype as the text {code!r}; write it as a number.")
    if dtype is None or not is_conv3d:
        raise UnmodelledTiling(f"{where} has {entry.get('op')} of aDtype {code}: not modelled.")
    for name, value in fields.items():
        if not isinstance(value, int):
            raise AscendError(f"{where} gives {name} as {value!r}, not a whole number.")

    setting = {"batch": key.get("aShapeN", 1), "dtype": dtype, "bias": bool(key.get("biasFlag"))}
    # The flag may be set for 16-bit data too, where it has no effect.
    enables_hf32 = fields.pop("hf32Enable", 0)
    if enables_hf32 and dtype == "float32":
        setting["hf32"] = True
    if chip is not None:
        setting["soc"] = chip.name
    tiling = tiling_from_fields(fields, where).tiling
    notes = []
    if key.get("aFormat") == _NCDHW:
        notes.append(_POINTWISE_NOTE)
    if geometry.bypasses_l1(tiling):
        notes.append(_BYPASS_NOTE)
    return StoredTiling(
        tiling=tiling,
        setting=setting,
        split=split_from_fields(fields, where),
        note=" ".join(notes),
    )


def updated_knowledge_base(path: Path, layers: Sequence[NamedTiling], soc: Soc) -> str:
    """Return the text of the knowledge base `path`, with an entry for each layer on `soc`.

    The file need not exist. An entry that has a layer's key is replaced, and the others stay.
    """
    problems = [_require_runnable(layer, soc) for layer in layers]
    named_chip = _chip_in_file_name(path)
    if named_chip is not None and named_chip.name != soc.name:
        raise AscendError(
            f"{path} is named for {named_chip.name}, not {soc.name}; give that as --soc."
        )
    entries = []
    if path.is_file() and path.stat().st_size > 0:
        entries = list(_split_entries(read_text(path), path))

    tiling_by_key: dict[str, Tiling] = {}
    for layer, problem in zip(layers, problems, strict=True):
        key = _entry_key(problem, layer.tiling)
        earlier_tiling = tiling_by_key.setdefault(repr(key), layer.tiling)
        if earlier_tiling != layer.tiling:
            raise AscendError("two layers differ only in hf32, which an entry's key does not hold.")
        _put_entry(entries, key, _entry_knowledge(problem, layer.tiling, soc))
    return "".join(f"{entry.text}\n" for entry in entries)


def _require_runnable(layer: NamedTiling, soc: Soc) -> Conv3DProblem:
    """Return a layer's problem, and refuse a layer that has none or whose tiling is illegal."""
    if layer.problem is None:
        raise AscendError("write_tiling: a knowledge base's entry needs the problem; give it.")
    check = check_tiling(layer.tiling, layer.problem, soc=soc)
    if not check:
        raise AscendError(f"write_tiling: the operator cannot run it: {check.reasons()[0]}.")
    if geometry.bypasses_l1(layer.tiling):
        raise AscendError(
            f"write_tiling: the tiling for {layer.name} lets the weights bypass L1, which an entry "
            'must not, since the operator divides by its kBL1. Search with preset="operator", '
            "which bypasses L1 only if that is pinned, or if no block of weights fits there."
        )
    return layer.problem


def _put_entry(entries: list[_Entry], key: dict[str, object], knowledge: dict[str, int]) -> None:
    """Replace each entry that has `key`, keeping its id. If none has, add one with a new id."""

    def new_entry(entry_id: Json) -> _Entry:
        data = {
            "id": entry_id,
            "info_dict": key,
            "knowledge": knowledge,
            "op": "Conv3D",
            "version": 0,
        }
        return _Entry(line=0, text=json.dumps(data), data=data)

    is_replaced = False
    for index, entry in enumerate(entries):
        if _corrected_key(entry) == key and entry.data.get("op") == "Conv3D":
            entries[index] = new_entry(entry.data.get("id"))
            is_replaced = True
    if not is_replaced:
        ids = [entry.data["id"] for entry in entries if isinstance(entry.data.get("id"), int)]
        entries.append(new_entry(max(ids, default=0) + 1))


def _corrected_key(entry: _Entry) -> dict[str, Json]:
    """Return an entry's key, without the two mistakes that release 0.1.0 wrote into keys.

    The operator never finds such an entry, so a new one for its layer should replace it.
    """
    key = dict(entry.data["info_dict"])
    if key.get("groups") != 1:
        key["bShapeC"] = entry.data["knowledge"].get("orgCi")
    if not key.get("biasFlag"):
        key["biasDtype"] = _NO_BIAS
    return key


def _entry_key(problem: Conv3DProblem, tiling: Tiling) -> dict[str, object]:
    """Return the key by which the operator finds a layer. Its tensors are a * b -> c."""
    dtype_code = _DTYPE_CODES[problem.dtype.name]
    key: dict[str, object] = {
        "aDtype": dtype_code,
        "bDtype": dtype_code,
        "cDtype": dtype_code,
        "biasDtype": _DTYPE_CODES[problem.bias_dtype.name] if problem.bias else _NO_BIAS,
    }
    key |= _shape_key("a", problem.input_shape, axes="NDHW")
    key |= _shape_key("b", problem.weight_shape, axes="NCDHW")
    # The key has the whole layer's input channels, where the weight has those of one group.
    key["bShapeC"] = problem.input_shape[1]
    key |= _shape_key("c", problem.output_shape, axes="DHW")
    key |= {"aFormat": _NDC1HWC0, "bFormat": _FRACTAL_Z_3D, "cFormat": _NDC1HWC0}
    for name, value in _entry_fields(tiling).items():
        if name.startswith(("groups", "stride", "dilation", "pad")):
            key[name] = value
    key["biasFlag"] = problem.bias
    return key


def _shape_key(tensor: str, shape: Sequence[int], axes: str) -> dict[str, int]:
    """Return the sizes of some `axes` of an NCDHW shape, under names such as aShapeN."""
    sizes = dict(zip("NCDHW", shape, strict=True))
    return {f"{tensor}Shape{axis}": sizes[axis] for axis in axes}


def _entry_knowledge(problem: Conv3DProblem, tiling: Tiling, soc: Soc) -> dict[str, int]:
    """Return what an entry tells the operator: the tiling, its flags and its split among cores."""
    flags = {
        "fixpParamsFullLoadFlag": 0,
        "offsetx": 0,
        "hf32TransMode": 0,
        "hf32Enable": int(problem.hf32),
        "bl1BypassFlag": 0,
    }
    split = operator_split(tiling, problem.precision, problem.batch, soc.cube_cores)
    return _entry_fields(tiling) | flags | split._asdict()


def _entry_fields(tiling: Tiling) -> dict[str, int]:
    """Return a tiling's fields as entries spell them."""
    return {_ENTRY_SPELLINGS.get(name, name): value for name, value in vars(tiling).items()}
