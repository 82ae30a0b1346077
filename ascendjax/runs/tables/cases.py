"""Between a table's rows and the operations' records: reading a case, and making random ones."""

import dataclasses
import random
from collections.abc import Iterator, Sequence

from ascendjax.core.chips import Soc
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.product_lines import require_api
from ascendjax.io.tables.cells import require_enabled
from ascendjax.io.tables.description import CaseDescription, Unmodelled
from ascendjax.io.tables.dialects import dialect_of
from ascendjax.io.tables.rows import Row
from ascendjax.ops import table_operations
from ascendjax.ops.random_rows import DATA_MODES
from ascendjax.ops.record import Case, Cells, Output, TableOperation, Wishes

COLUMNS = (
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


ORIGINAL_COLUMNS = (
    "input_ori_shapes",
    "input_ori_formats",
    "output_ori_shapes",
    "output_ori_formats",
)
"""What a row in blocked formats needs besides."""


def read_case(row: Row, soc: Soc) -> tuple[TableOperation, Case]:
    """Raises `Unmodelled` with the reason, or an `AscendError` that names the line and column."""
    if row.fault:
        raise AscendError(row.fault)
    require_enabled(row, soc)
    dialect = dialect_of(row)
    name = dialect.operation_name(row)
    if (operation := table_operations().get(name)) is None:
        raise Unmodelled(f"the operator {name!r} is not modelled")
    description = dataclasses.replace(dialect.describe(row), soc=soc)
    case = operation.parse(operation, description)
    outputs = [
        output and _as_described(description, index, output)
        for index, output in enumerate(case.outputs)
    ]
    return operation, dataclasses.replace(case, outputs=outputs)


def _as_described(description: CaseDescription, index: int, output: Output) -> Output:
    """The output with the type and shape that the table gives it, if it can have them."""
    dtype, shape, _ = description.output(index)
    if dtype is not None and dtype.name not in (output.dtype.name, *output.other_dtypes):
        raise Unmodelled(f"{dtype} output is not modelled; this case gives {output.dtype}")
    if shape is not None and shape not in output.shapes:
        raise description.error("output_shapes", f"the inputs give {output.shapes[0]}, not {shape}")
    shapes = sorted(output.shapes, key=lambda option: option != shape)
    return output._replace(dtype=output.dtype if dtype is None else dtype, shapes=shapes)


def generate_rows(count: int, seed: int, names: Sequence[str], wishes: Wishes) -> Iterator[Cells]:
    """Legal cases, rich in tails and edges, taking the named operations in turn.

    Row i depends only on the seed and i, so a longer table extends a shorter one.
    """
    if wishes.data not in DATA_MODES:
        raise AscendError(f"--data {wishes.data!r} is unknown; use {listed(DATA_MODES, 'or')}.")
    known = {op.name: op for op in table_operations().values() if op.generate}
    for name in names:
        if name not in known:
            raise AscendError(f"--ops {name!r} is unknown; use {listed(known, 'or')}.")
        require_api(name, wishes.soc.product, known[name].is_on)

    def row(index: int) -> Cells:
        operation = known[names[index % len(names)]]
        assert operation.generate is not None
        return {
            "testcase_name": f"{operation.name}_{index:05d}",
            "op_name": (*operation.op_names, operation.name)[0],
            **operation.generate(random.Random(f"{seed}/{index}"), wishes),
        }

    return map(row, range(count))
