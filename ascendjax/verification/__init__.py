"""Judging a device's results.

A *rule* says what passes (`rules`). With data, it becomes an *expectation* of each element: a
`golden` under one of the `tolerances`, or the `bound` on a sum. The `judge` holds a result to an
expectation, and every caller goes through it. `diagnosis` then explains a failure.
"""
