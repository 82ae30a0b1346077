"""Judging a *stack*: many cases of one operation and one shape, along a first axis.

`api` works out what judges one case, `chunks` goes through the stack, and `result` reports.
`user_function` runs a function of the user's, and `kept_cases` holds what a report needs later.
"""
