"""The codes of the paths that a tiling takes, found by making every turn of every loop."""

from tests.reference import layouts


def _turns(length, step):
    """Return the length of each turn of a loop."""
    return [len(range(length)[start : start + step]) for start in range(0, length, step)]


def walked_paths(t, problem, cores):
    found = set()

    def note(turns, several=None, tail=None):
        if several and len(turns) > 1:
            found.add(several)
        if tail and turns[-1] < turns[0]:
            found.add(tail)

    c0 = 32 // problem.dtype.itemsize
    outputs, group_inputs, *kernel = problem.weight_shape
    group_outputs = outputs // problem.groups
    together, _ = layouts.merged_groups(group_inputs, group_outputs, problem.groups, c0)
    channel_blocks = len(_turns(together * group_inputs, c0))
    k = channel_blocks * c0 * kernel[0] * kernel[1] * kernel[2]
    note(_turns(k, t.kAL1), "k_blocks", "k_block_tail")
    note(_turns(k, t.kL0), tail="k_step_tail")
    if t.kBL1 == 0:
        found.add("bypass")
    else:
        note(_turns(k, t.kBL1), "k_blocks", "k_block_tail")

    plane_shares = _turns(t.orgDo, t.singleCoreDo)
    note(plane_shares, tail="plane_tail")
    for planes in plane_shares:
        note(_turns(planes, 1), "planes")

    m_shares = _turns(t.orgHo * t.orgWo, t.singleCoreM)
    note(m_shares, tail="m_core_tail")
    for positions in m_shares:
        blocks = _turns(positions, t.mAL1)
        note(blocks, "m_blocks", "m_block_tail")
        tiles = [tile for block in blocks for tile in _turns(block, t.mL0)]
        note(tiles, "m_tiles", "m_tile_tail")

    merged_groups = _turns(outputs, together * group_outputs)
    for group in merged_groups:
        n_shares = _turns(group, t.singleCoreCo)
        note(n_shares, tail="n_core_tail")
        for channels in n_shares:
            blocks = _turns(channels, t.nBL1 or channels)
            tiles = [tile for block in blocks for tile in _turns(block, t.nL0)]
            note(tiles, "n_tiles", "n_tile_tail")

    # A short last group is dealt as many blocks as the others, though some may be empty.
    n_parts = len(_turns(merged_groups[0], t.singleCoreCo))
    blocks_per_item = len(merged_groups) * len(plane_shares) * n_parts * len(m_shares)
    note(_turns(problem.batch * blocks_per_item, cores), "rounds", "round_tail")
    return found
