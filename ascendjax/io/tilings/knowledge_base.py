"""The operator's tuned entries: a JSON object on each line, in a file named for its chip."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.core_split import operator_split
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.chips import Soc, get_soc
from ascendjax.core.errors import AscendError
from ascendjax.io.text import Json, parse_json, read_text, whole_numbers
from ascendjax.io.tilings.fields import (
    OtherTiling,
    StoredTiling,
    refuse_the_950,
    split_from,
    tiling_from,
)

SUFFIX = "_runtime_kb.json"
_FILE_NAME = re.compile(r"(Ascend[\w-]+?)_(\d+)_AiCore_", re.IGNORECASE)
_TYPES = {"float32": 0, "float16": 1, "bfloat16": 27}
_NCDHW, _NDC1HWC0, _FRACTAL_Z_3D = 30, 32, 33
_PADS = {"padUp": "padTop", "padDown": "padBottom"}
_POINTWISE = "It is for the pointwise path, whose buffers and times are not those that are shown."


def is_knowledge_base(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIX)


def chip_of(path: Path) -> Soc | None:
    with contextlib.suppress(AscendError):
        if match := _FILE_NAME.search(path.name):
            return get_soc(match[1])
    return None


def _entries(text: str, path: Path) -> Iterator[tuple[int, str, dict[str, Json]]]:
    """Each with its line and its text. An editor may have spread one over several lines."""
    decoder, at, line = json.JSONDecoder(), 0, 1
    while start := re.compile(r"[^\s,\[\]]").search(text, at):
        line += text.count("\n", at, start.start())
        try:
            at = decoder.raw_decode(text, start.start())[1]
        except (ValueError, RecursionError) as error:
            raise AscendError(f"{path} is not one JSON object after another: {error}.") from None
        entry = parse_json(own := text[start.start() : at], path)
        if not (
            isinstance(entry, dict)
            and all(isinstance(entry.get(k), dict) for k in ("info_dict", "knowledge"))
        ):
            raise AscendError(f"{path}, line {line}: an entry needs info_dict and knowledge.")
        yield line, own, entry
        line += own.count("\n")


def parse_knowledge_base(text: str, path: Path) -> Iterator[StoredTiling | OtherTiling]:
    chip = chip_of(path)
    for line, _, entry in _entries(text, path):
        try:
            yield _parse_entry(entry, chip, f"{path}, line {line},")
        except OtherTiling as reason:
            yield reason


def _parse_entry(entry: dict[str, Json], chip: Soc | None, where: str) -> StoredTiling:
    key, fields = (
        {k: whole_numbers(v) for k, v in entry[part].items()} for part in ("info_dict", "knowledge")
    )
    refuse_the_950(fields, where)
    dtype = next((name for name, code in _TYPES.items() if code == key.get("aDtype")), None)
    if dtype is None or "conv3d" not in str(entry.get("op", "Conv3D")).lower():
        raise OtherTiling(
            f"{where} has {entry.get('op')} of aDtype {key.get('aDtype')}: not modelled."
        )
    if bad := [name for name, value in fields.items() if not isinstance(value, int)]:
        raise AscendError(f"{where} gives {bad[0]} as {fields[bad[0]]!r}, not a whole number.")
    # No field of an entry holds C0, so the key alone tells the type.
    is_hf32 = bool(fields.pop("hf32Enable", 0)) and dtype == "float32"
    setting = {"batch": key.get("aShapeN", 1), "dtype": dtype, "bias": bool(key.get("biasFlag"))}
    setting |= ({"hf32": True} if is_hf32 else {}) | ({"soc": chip.name} if chip else {})
    note = _POINTWISE if key.get("aFormat") == _NCDHW else ""
    return StoredTiling(tiling_from(fields, where).tiling, setting, split_from(fields, where), note)


def updated_knowledge_base(
    path: Path, layers: Sequence[tuple[Conv3DProblem, Tiling]], soc: Soc
) -> str:
    """An entry with a layer's key is replaced, and the others stay as they are."""
    if (named := chip_of(path)) is not None and named.name != soc.name:
        raise AscendError(f"{path} is named for {named.name}, not {soc.name}; give that as --soc.")
    old = list(_entries(read_text(path), path)) if path.is_file() and path.stat().st_size else []
    lines = [json.dumps(entry) if "\n" in text else text for _, text, entry in old]
    entries, added = [entry for _, _, entry in old], dict[str, Tiling]()
    for problem, t in layers:
        key, ids = _key(problem, t), [e["id"] for e in entries if isinstance(e.get("id"), int)]
        if added.setdefault(repr(key), t) != t:
            raise AscendError("two layers differ only in hf32, which an entry's key does not hold.")
        places = [
            at for at, e in enumerate(entries) if e["info_dict"] == key and e.get("op") == "Conv3D"
        ]
        for at in places or [len(entries)]:
            number = entries[at].get("id") if places else max(ids, default=0) + 1
            entry = {
                "id": number,
                "info_dict": key,
                "knowledge": _knowledge(problem, t, soc),
                "op": "Conv3D",
                "version": 0,
            }
            entries[at : at + 1], lines[at : at + 1] = [entry], [json.dumps(entry)]
    return "".join(f"{line}\n" for line in lines)


def _key(problem: Conv3DProblem, t: Tiling) -> dict[str, object]:
    (n, _, *volume), fields = problem.input_shape, _renamed(t)
    shapes = {
        "a": ("NDHW", (n, *volume)),
        "b": ("NCDHW", problem.weight_shape),
        "c": ("DHW", problem.output_shape[2:]),
    }
    return {
        **{f"{tensor}Dtype": _TYPES[problem.dtype.name] for tensor in "abc"},
        "biasDtype": _TYPES[problem.bias_dtype.name],
        **{
            f"{k}Shape{axis}": size
            for k, (axes, sizes) in shapes.items()
            for axis, size in zip(axes, sizes, strict=True)
        },
        **{"aFormat": _NDC1HWC0, "bFormat": _FRACTAL_Z_3D, "cFormat": _NDC1HWC0},
        **{
            k: v for k, v in fields.items() if k.startswith(("groups", "stride", "dilation", "pad"))
        },
        "biasFlag": problem.bias,
    }


def _renamed(t: Tiling) -> dict[str, int]:
    return {_PADS.get(name, name): value for name, value in vars(t).items()}


def _knowledge(problem: Conv3DProblem, t: Tiling, soc: Soc) -> dict[str, int]:
    split = operator_split(t, problem.precision, problem.batch, soc.cube_cores)
    flags = dict.fromkeys(("fixpParamsFullLoadFlag", "offsetx", "hf32TransMode"), 0)
    flags |= {"hf32Enable": int(problem.hf32), "bl1BypassFlag": int(geometry.bypasses_l1(t))}
    return _renamed(t) | flags | split._asdict()
