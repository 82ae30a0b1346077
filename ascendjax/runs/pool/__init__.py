"""Spreading a table's rows over machines, processes and accelerators, whatever is done to them.

From the outside in:

1. `cluster.py` gives each machine's process its share of the rows.
2. `worker_processes.py` hands that share out to worker processes, a few rows at a time.
3. `row_runner.py` takes rows through their work inside one process, and turns errors into records.
4. `shared_launches.py` lets many small rows share each launch on an accelerator.

At each of the last three levels, a row may run out of memory. `lack_of_memory.py` makes that the
error of this row alone.

A process that only hands out rows starts much sooner without JAX. So the first three import it,
and whatever needs it, only inside the functions that use it.
"""
