"""The device's walk over one problem, as the nested loops that it is."""


def _pieces(start, end, step):
    return [(at, min(at + step, end)) for at in range(start, end, step)]


def _block_walk(t, planes, channels, positions):
    """Yields (plane, m, n, whether a visit of the input block starts, the same for the weight)."""
    n_blocks = _pieces(*channels, t.nBL1 or channels[1])
    m_blocks = _pieces(*positions, t.mAL1)
    if t.iterateMNOrder == 0:
        for n_block in n_blocks:
            new_weight = True
            for plane in range(*planes):
                for m_block in m_blocks:
                    new_input = True
                    for n in _pieces(*n_block, t.nL0):
                        for m in _pieces(*m_block, t.mL0):
                            yield plane, m, n, new_input, new_weight
                            new_input = new_weight = False
    else:
        for plane in range(*planes):
            for m_block in m_blocks:
                new_input = True
                for n_block in n_blocks:
                    new_weight = True
                    for m in _pieces(*m_block, t.mL0):
                        for n in _pieces(*n_block, t.nL0):
                            yield plane, m, n, new_input, new_weight
                            new_input = new_weight = False


def schedule(t, batch, cores):
    """Rows of (block, core, item, plane, m start, m size, n start, n size, loads input, weight)."""
    k = t.kernelD * -(-t.orgCi // 16) * t.kernelH * t.kernelW * 16
    blocks = [
        (item, planes, channels, positions)
        for item in range(batch)
        for planes in _pieces(0, t.orgDo, t.singleCoreDo)
        for channels in _pieces(0, t.orgCo, t.singleCoreCo)
        for positions in _pieces(0, t.orgHo * t.orgWo, t.singleCoreM)
    ]
    rows = []
    for number, (item, *ranges) in enumerate(blocks):
        for plane, m, n, new_input, new_weight in _block_walk(t, *ranges):
            place = (number, number % cores, item, plane, m[0], m[1] - m[0], n[0], n[1] - n[0])
            rows.append(
                (*place, t.kAL1 < k or new_input, t.kBL1 > 0 and (t.kBL1 < k or new_weight))
            )
    return rows
