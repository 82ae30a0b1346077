"""Searching tilings for a network's layers, adding up their times, and saving what was found."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling.check import check_in
from ascendjax.conv.tiling.heuristic import get_tiling
from ascendjax.conv.tiling.setting import resolve_setting
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.chips import Soc, SocLike, get_soc
from ascendjax.core.errors import AscendError
from ascendjax.io.tilings.document import FORMAT_VERSION, tiling_document
from ascendjax.io.tilings.evaluation import Evaluation, evaluation_document
from ascendjax.io.tilings.fields import NamedTiling
from ascendjax.io.tilings.file import (
    TilingFormat,
    output_format,
    write_header,
    write_json,
    write_knowledge_base,
    write_tiling,
)
from ascendjax.io.tilings.layers import Layer
from ascendjax.search.api import ProblemError, SearchResult, search_tilings
from ascendjax.search.cost import estimate


@dataclasses.dataclass(frozen=True)
class TunedLayer:
    """A layer, with the best tiling that the search found for it."""

    layer: Layer
    search: SearchResult
    """The best tiling, and the price of one call with it."""
    default_microseconds: float
    """The time of one call with the tiling that `get_tiling` gives."""

    @property
    def microseconds(self) -> float:
        """Return the time of one call with the best tiling."""
        return float(self.search.cost.microseconds)


@dataclasses.dataclass(frozen=True)
class TunedNetwork:
    """A network, with the best tiling for each of its layers, on one chip."""

    layers: tuple[TunedLayer, ...]
    soc: Soc

    @property
    def microseconds(self) -> float:
        """Return the time of all calls of all layers, with the tilings that were found."""
        return sum(tuned.layer.calls * tuned.microseconds for tuned in self.layers)

    @property
    def default_microseconds(self) -> float:
        """Return the time of all calls of all layers, with the tilings that `get_tiling` gives."""
        return sum(tuned.layer.calls * tuned.default_microseconds for tuned in self.layers)


def search_network(
    layers: Sequence[Layer],
    *,
    soc: SocLike = "A2",
    pin: Mapping[str, int] | None = None,
    preset: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> TunedNetwork:
    """Find the best tiling for each layer. If the search refuses one, the error names that layer.

    Args:
        layers: the network's convolutions.
        soc, pin, preset, progress: as for `search_tilings`.

    Returns:
        Each layer with its tiling and its price, in order.
    """
    chip = get_soc(soc)
    problems = [layer.problem for layer in layers]
    try:
        results = search_tilings(problems, soc=chip, pin=pin, preset=preset, progress=progress)
    except ProblemError as error:
        raise AscendError(f"{layers[error.index].name}: {error.reason}") from error

    tuned_layers = []
    for layer, result in zip(layers, results, strict=True):
        default = default_microseconds(layer.problem, chip)
        tuned_layers.append(TunedLayer(layer, result, default))
    return TunedNetwork(tuple(tuned_layers), chip)


def default_microseconds(problem: Conv3DProblem, soc: Soc) -> float:
    """Return the modelled time of a layer with the tiling that `get_tiling` gives."""
    return float(estimate(get_tiling(problem, soc=soc), problem, soc=soc).microseconds)


def evaluate_best(result: SearchResult, problem: Conv3DProblem) -> Evaluation:
    """Return the verdict and the price of the best tiling that a search found for `problem`."""
    check = check_in(result.cost.setting, result.best, problem)
    return Evaluation(check, result.cost)


def network_document(network: TunedNetwork) -> dict[str, object]:
    """Return a network as a JSON object, which can also be read back as a tiling file."""
    tilings = []
    for tuned in network.layers:
        document: dict[str, object] = {"name": tuned.layer.name}
        document |= evaluation_document(evaluate_best(tuned.search, tuned.layer.problem))
        document["default_microseconds"] = tuned.default_microseconds
        document["count"] = tuned.layer.calls
        tilings.append(document)
    total = {
        "default_microseconds": network.default_microseconds,
        "microseconds": network.microseconds,
    }
    return {"format_version": FORMAT_VERSION, "total": total, "tilings": tilings}


def preset_for_file(path: Path, preset: str | None) -> str | None:
    """Return the preset to search with so that `path` can hold the result, given the user's."""
    if output_format(path) is not TilingFormat.KNOWLEDGE_BASE:
        return preset
    if preset not in (None, "operator"):
        raise AscendError("a knowledge base takes only what --preset operator finds.")
    return "operator"


def require_network_format(path: Path) -> None:
    """Refuse a path that asks for a kind of file which cannot hold several layers."""
    if output_format(path) is TilingFormat.BINARY:
        raise AscendError("the binary struct holds one tiling; save a network's as .json.")


def save_network(
    path: Path, network: TunedNetwork, on_warning: Callable[[str], None] = warnings.warn
) -> None:
    """Save every layer's tiling as a header, a knowledge base or JSON, as the path's name asks.

    `on_warning` is called with each reason why an entry of a knowledge base would not act.
    """
    require_network_format(path)
    file_format = output_format(path)
    tilings = [
        NamedTiling(tuned.layer.name, tuned.search.best, tuned.layer.problem)
        for tuned in network.layers
    ]
    if file_format is TilingFormat.HEADER:
        write_header(path, tilings, network.soc)
    elif file_format is TilingFormat.KNOWLEDGE_BASE:
        write_knowledge_base(path, tilings, network.soc, on_warning)
    else:
        write_json(path, network_document(network))


def save_candidates(
    path: Path,
    tilings: Sequence[Tiling],
    problem: Conv3DProblem,
    soc: Soc,
    on_warning: Callable[[str], None] = warnings.warn,
) -> None:
    """Save several tilings for one layer, or the first if that kind of file holds only one.

    `on_warning` is as for `save_network`.
    """
    file_format = output_format(path)
    if file_format is TilingFormat.KNOWLEDGE_BASE:
        write_knowledge_base(path, [NamedTiling("layer", tilings[0], problem)], soc, on_warning)
    elif file_format is TilingFormat.BINARY or len(tilings) == 1:
        write_tiling(path, tilings[0], problem, soc=soc)
    elif file_format is TilingFormat.HEADER:
        candidates = [
            NamedTiling(f"candidate {index}", tiling, problem)
            for index, tiling in enumerate(tilings)
        ]
        write_header(path, candidates, soc)
    else:
        setting = resolve_setting("tiling search", problem, soc)
        documents = [tiling_document(tiling, setting) for tiling in tilings]
        write_json(path, {"format_version": FORMAT_VERSION, "tilings": documents})
