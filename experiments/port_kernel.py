"""A small kernel for the Atlas 350, ported line by line, then run on many cases at once.

It caps int32 readings at per-lane limits and narrows them to 16 bits. Each comment is a line in
the style of Ascend C, and the Python below it is its port. The one real change is that a call
returns its `dst` buffer in place of writing to it.
"""

import jax
import jax.numpy as jnp
import numpy as np

import ascendjax as aj

TILE, TILES, LANES = 256, 3, 64
LENGTH = TILE * TILES


def local(buffer: jax.Array) -> aj.LocalTensor:
    return aj.LocalTensor(buffer, soc="350")


def cap_and_narrow(x: jax.Array, limit: jax.Array) -> tuple[jax.Array, jax.Array]:
    # LocalTensor<uint8_t> under;  LocalTensor<int32_t> capped;  LocalTensor<uint16_t> y;
    under = jnp.zeros(LENGTH // 8, "uint8")
    capped, y = jnp.zeros(LENGTH, "int32"), jnp.zeros(LENGTH, "uint16")

    # for (uint32_t at = 0; at < LENGTH; at += TILE) {
    for at in range(0, LENGTH, TILE):
        # Compare(under[at / 8], x[at], limit, CMPMODE::LT, TILE);
        under = aj.compare(local(x)[at], limit, "LT", count=TILE, dst=local(under)[at // 8])
        # Select(capped[at], under[at / 8], x[at], limit, SELMODE::VSEL_TENSOR_TENSOR_MODE, TILE);
        capped = aj.select(
            local(under)[at // 8], local(x)[at], limit, 2, count=TILE, dst=local(capped)[at]
        )

    # Reg::MaskReg half = Reg::CreateMask<uint16_t, Reg::MaskPattern::H>();
    half = aj.reg.create_mask("uint16_t", "H")
    # for (uint16_t at = 0; at < LENGTH; at += LANES) {
    for at in range(0, LENGTH, LANES):
        # Reg::LoadAlign(wide, cappedAddr + at);
        wide = aj.reg.load_align(local(capped)[at])
        # Reg::Pack<uint16_t, int32_t, Reg::HighLowPart::LOWEST>(narrow, wide);
        narrow = aj.reg.pack(wide, "LOWEST")
        # Reg::StoreAlign(yAddr + at, narrow, half);
        y = aj.reg.store_align(local(y)[at], narrow, half)
    return y, under


def main(cases: int = 10_000) -> None:
    rng = np.random.default_rng(0)
    x = rng.integers(0, 100_000, (cases, LENGTH), np.int32)
    limit = rng.integers(30_000, 65_536, TILE, np.int32)
    y, under = jax.jit(jax.vmap(cap_and_narrow, in_axes=(0, None)))(x, limit)
    limits = np.tile(limit, TILES)
    np.testing.assert_array_equal(y, np.minimum(x, limits).astype("uint16"))
    np.testing.assert_array_equal(under, np.packbits(x < limits, axis=1, bitorder="little"))
    for name, row in (("x", x[0]), ("limit", limit), ("y", y[0])):
        print(name.ljust(6), *(f"{value:6}" for value in row[:8].tolist()), "...")
    print(f"All {cases} cases equal NumPy's, bit for bit.")


if __name__ == "__main__":
    main()
