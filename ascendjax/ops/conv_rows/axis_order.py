"""In which order of axes a kernel row lists its strides, its dilations and its result's sizes.

The forward operator goes by the attribute `data_format`. The other three go by the formats that
their tensors had before they were blocked. Tables are written both ways, so both are stated here.
"""

from typing import NamedTuple

from ascendjax.core.args import as_enum
from ascendjax.core.errors import AscendError
from ascendjax.io.tables.description import StoredAs
from ascendjax.layout.formats import LAYOUTS, DataFormat


class AxisOrder(NamedTuple):
    """One way to read the attributes that have an entry for each of five axes."""

    steps: str
    """The axes of `strides`, `dilations` and `output_padding`, as in "NDHWC"."""
    sizes: DataFormat
    """The format in whose order `input_size` or `filter_size` is given."""


def order_by_attribute(attribute: object, result: StoredAs, has_datas_layout: bool) -> AxisOrder:
    """Return the order that `data_format` gives.

    Args:
        attribute: the value of `data_format`, or None if the row has none.
        result: how the row's output is stored.
        has_datas_layout: whether that output is laid out like the data, and not like a weight.
    """
    formats_of_sizes = [result.data_format, result.original_format]
    if has_datas_layout:
        formats_of_sizes.append(attribute)
    steps = str(attribute or "NCDHW").upper()
    return AxisOrder(steps=steps, sizes=_first_plain(formats_of_sizes))


def order_by_tensors(
    attribute: object, data: StoredAs, result: StoredAs, has_datas_layout: bool
) -> AxisOrder:
    """Return the order that the original formats give. Where a row has none, `attribute` does.

    `data` says how the first operand is stored. The rest is as for `order_by_attribute`.
    """
    formats_of_steps = [data.original_format, data.data_format]
    formats_of_sizes = [result.original_format, result.data_format]
    if has_datas_layout:
        # The data and the result have one layout, so either can speak for the other.
        of_data = list(formats_of_steps)
        formats_of_steps += formats_of_sizes
        formats_of_sizes += [*of_data, attribute]
    steps = _first_plain([*formats_of_steps, attribute])
    return AxisOrder(steps=steps.name, sizes=_first_plain(formats_of_sizes))


def _first_plain(names: list[object]) -> DataFormat:
    """Return the first of these formats that has five axes and no blocks, or else NCDHW."""
    for name in names:
        if name is None:
            continue
        try:
            data_format = as_enum(DataFormat, name, "a format")
        except AscendError:
            # A bad format is reported when its tensor is read, if the tensor depends on it.
            continue
        if data_format is DataFormat.ND:
            continue
        layout = LAYOUTS[data_format]
        if len(layout.axes) == 5 and not layout.is_blocked:
            return data_format
    return DataFormat.NCDHW
