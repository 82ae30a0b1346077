"""Each pass rule in one sentence, for a reader of the page who has not seen the manual."""

RULE_TEXTS = {
    "bound": (
        "Each output must be the rounding of a value that lies within slack * sqrt(K) * 2^-24 "
        "times the size of its running sums from the true sum of its K products, which is what a "
        "float32 sum can lose."
    ),
    "exact": "Every element must have the same bits as the golden, the expected result.",
    "binary": (
        "Every element must have the same bits as the golden, the expected result, except that "
        "any two NaNs are equal."
    ),
    "ulp": (
        "Every element must lie within ulps steps of its type from the golden, the expected "
        "result, and a NaN must meet a NaN."
    ),
    "mixed": (
        "By the vendor's default rule, at most the share ptol of the elements may differ from the "
        "golden by more than atol + rtol * |golden|, and the largest error must be within cap, "
        "which by default grows to 32 steps of the type at that element."
    ),
    "close": (
        "At most the share ptol of the elements may differ from the golden by more than "
        "atol + rtol * |golden|."
    ),
    "relative": (
        "The mean error relative to the golden must be below threshold, and the largest below ten "
        "times that."
    ),
    "cosine": (
        "Taken as two vectors, the output and the golden must be at an angle whose cosine reaches "
        "the limit, so an output that is only scaled passes."
    ),
    "dual_thousandth": (
        "The cosine between the output and the golden must reach its limit, and then either every "
        "error must be below atol, or few elements may have a large relative error, where "
        "fail_level and warn_level each give both that error and that share."
    ),
    "cross_check": (
        "The output's errors from the golden may be only so many times those of a second "
        "implementation."
    ),
}
