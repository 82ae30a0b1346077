"""`nox` runs the linters, the type checker and the tests. `nox --list` shows the other sessions."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests"]

MAIN_JOB = "conv3d --input-shape 1,64,16,56,56 --weight-shape 128,64,3,3,3 --padding 1"
FIGURES = [
    "conv3d_speed",
    "matmul_speed",
    "largest_layer",
    "large_tensors",
    "vector_speed",
    "validation_speed",
    "search_study",
    "any_model",
]


def newest_python() -> str | None:
    found = filter(None, (shutil.which(f"python3.{minor}") for minor in range(30, 10, -1)))
    # A version manager's shim may be on the path and still not run.
    return next(
        (p for p in found if not subprocess.run([p, "-V"], capture_output=True).returncode), None
    )


def run_experiments(session: nox.Session, names: list[str]) -> None:
    for name in names:
        session.run("python", "-m", f"experiments.{name}")


@nox.session
def lint(session: nox.Session) -> None:
    session.install("ruff", "import-linter")
    session.run("lint-imports", "--no-cache", env={"PYTHONPATH": "."})
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session: nox.Session) -> None:
    session.install(".[plot]", "mypy")
    session.run("mypy")


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual in build/site. A broken link is an error."""
    session.install(".", "mkdocs>=1.6,<2", "mkdocstrings[python]>=0.29", "pygments")
    session.run("mkdocs", "build")


@nox.session
def tests(session: nox.Session) -> None:
    session.install("-e", ".[test]")
    session.run("pytest", "-n", "2", *session.posargs)


@nox.session(python=newest_python())
def newest(session: nox.Session) -> None:
    """The tests on the newest Python on the path, with the newest JAX that it takes."""
    session.install("--upgrade", "--upgrade-strategy=eager", "-e", ".[test]")
    session.run("python", "-c", "import jax, sys; print(sys.version, 'jax', jax.__version__)")
    session.run("pytest", "-n", "2", "--full-compile", *session.posargs)


@nox.session
@nox.parametrize("source", ["wheel", "git"], ids=["wheel", "git"])
def ship(session: nox.Session, source: str) -> None:
    """Install a wheel, or the last commit by its URL, and run the main job outside the checkout."""
    with tempfile.TemporaryDirectory() as folder:
        target = f"git+{Path.cwd().as_uri()}"
        if source == "wheel":
            session.run("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ".")
            target = str(next(Path(folder).glob("*.whl")))
        session.install(target)
        with session.chdir(folder):
            is_typed = "importlib.resources.files('ascendjax').joinpath('py.typed').is_file()"
            session.run("python", "-c", f"import importlib.resources; assert {is_typed}")
            session.run("ascendjax", "--version")
            session.run("ascendjax", *MAIN_JOB.split())


@nox.session
def bench(session: nox.Session) -> None:
    """Print the figures of docs/performance.md. Keep the machine otherwise idle."""
    session.install(".[bench]")
    run_experiments(session, session.posargs or FIGURES)


@nox.session
@nox.parametrize("platform", ["tpu", "gpu"], ids=["tpu", "gpu"])
def compilers(session: nox.Session, platform: str) -> None:
    """Compile every operation with a TPU's or a GPU's real compiler. It needs no device."""
    # With libtpu named, pip stops at once if it cannot be had, and tries no older JAX.
    plugin = ["libtpu", "jax[tpu]"] if platform == "tpu" else ["jax[cuda13]"]
    session.install(*plugin, ".", "pytest", "hypothesis")
    session.run("python", "-m", "experiments.compilers", platform)


@nox.session
def accelerator(session: nox.Session) -> None:
    """Exactness and speed on a GPU or TPU. Arguments replace the JAX to install."""
    is_tpu = any(Path("/dev").glob("accel*")) or Path("/dev/vfio/0").exists()
    plugin = ".[cuda]" if shutil.which("nvidia-smi") else "jax[tpu]" if is_tpu else None
    if not (session.posargs or plugin):
        session.error("found no NVIDIA GPU or TPU; for another, name its JAX package after --")
    session.install("-e", ".[test,bench]", *(session.posargs or [plugin]))
    session.env["TPU_SKIP_MDS_QUERY"] = "1"
    session.run("python", "-c", "import jax; assert jax.default_backend() != 'cpu', 'only a CPU'")
    run_experiments(session, ["accelerator"])
