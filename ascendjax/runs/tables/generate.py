"""Generating tables of seeded random legal cases, rich in tails and edges."""

import random
from collections.abc import Iterator, Sequence

from ascendjax.core.errors import AscendError, listed
from ascendjax.core.product_lines import require_api
from ascendjax.ops import table_operations
from ascendjax.ops.random_rows import DATA_MODES
from ascendjax.ops.record import Cells, GeneratorOptions, TableOperation

_COLUMNS = (
    "testcase_name",
    "op_name",
    "input_dtypes",
    "input_shapes",
    "input_formats",
    "attributes",
    "output_dtypes",
    "output_shapes",
    "output_formats",
    "input_data_ranges",
    "input_distributions",
)
_COLUMNS_OF_BLOCKED_ROWS = (
    "input_ori_shapes",
    "input_ori_formats",
    "output_ori_shapes",
    "output_ori_formats",
)


def generated_columns(options: GeneratorOptions) -> tuple[str, ...]:
    """Return the header of a table that is generated with these options."""
    return _COLUMNS + _COLUMNS_OF_BLOCKED_ROWS if options.device_layout else _COLUMNS


def generate_rows(
    count: int, seed: int, names: Sequence[str], options: GeneratorOptions
) -> Iterator[Cells]:
    """Return `count` rows that take the named operations in turn. Bad options are refused at once.

    Row i depends only on the seed and i, so a longer table extends a shorter one.
    """
    if options.data not in DATA_MODES:
        raise AscendError(f"--data {options.data!r} is unknown; use {listed(DATA_MODES, 'or')}.")
    known = {each.name: each for each in table_operations().values() if each.generate is not None}
    for name in names:
        if name not in known:
            raise AscendError(f"--ops {name!r} is unknown; use {listed(known, 'or')}.")
        require_api(name, options.soc.product, known[name].is_available_on)
    chosen = [known[name] for name in names]
    return (_row(chosen, index, seed, options) for index in range(count))


def _row(
    operations: Sequence[TableOperation], index: int, seed: int, options: GeneratorOptions
) -> Cells:
    """Return row number `index` of a table whose rows take these operations in turn."""
    turn, place = divmod(index, len(operations))
    operation = operations[place]
    rng = random.Random(f"{seed}/{index}")
    if options.cover and operation.generate_covering is not None:
        cells = operation.generate_covering(rng, options, turn)
    else:
        assert operation.generate is not None
        cells = operation.generate(rng, options)
    return {
        "testcase_name": f"{operation.name}_{index:05d}",
        "op_name": operation.table_names[0] if operation.table_names else operation.name,
        **cells,
    }
