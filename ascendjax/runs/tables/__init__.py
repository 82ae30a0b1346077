"""Tables of cases: writing their goldens, and judging what a device gave for them.

A row's path, from top to bottom:

1. `api.py` reads the table, and hands its rows to `runs/pool/`.
2. `case_files.py` parses one row with its operation's record, and names the files of its folder.
3. `provenance.py` finds out which of those files we wrote, and whether they are still right.
4. For `write_goldens`, `write_case.py` draws the inputs (`drawing.py`) and computes the goldens.
   For `validate_table`, `judge_case.py` finds the device's dumps, and `judge_output.py` judges
   each by the run's `settings.py`.
5. Either gives a `CaseRecord`. `api.py` writes it to a journal, from which a killed run resumes,
   and merges the journals of all processes into a `RunResult` (`result.py`).

Apart from that path, `generate.py` writes random tables, and `explain_case.py` follows one failure
into the simulator. `case_paths.py` finds the paths through a kernel that a case took, and
`second_run.py` sets a run beside the one before. `api.py`, `settings.py`, `result.py` and
`second_run.py` must not import JAX, since a process that only hands out rows starts much sooner
without it.
"""
