"""Judging a *stack*: many cases of one operation and one shape, along a first axis.

`api` works out what judges one case, `chunks` goes through the stack, and `result` reports.
"""
