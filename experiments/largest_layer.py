"""Peak memory of the whole `ascendjax conv3d` process on the largest layer. Needs a Unix."""

import json
import resource
import subprocess
import sys

from experiments.common import peak_gb, print_machine, workloads


def main() -> None:
    print_machine()
    name, problem = max(workloads().items(), key=lambda item: item[1].flops)
    command = [sys.executable, "-m", "ascendjax", "conv3d", "--json"]
    for option in ("input_shape", "weight_shape", "stride", "padding"):
        command += [f"--{option.replace('_', '-')}", ",".join(map(str, getattr(problem, option)))]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print(
        f"{name}: {problem.flops / 1e9:.0f} GFLOP in {report['run_seconds']:.1f} s "
        f"({report['gflops']:.0f} GFLOP/s), peak {peak_gb(resource.RUSAGE_CHILDREN):.1f} GB"
    )


if __name__ == "__main__":
    main()
