"""`nox` runs ruff, the type checker and the tests; `nox -s bench` the benchmarks."""

import nox

nox.options.sessions = ["lint", "types", "tests"]


@nox.session
def lint(session: nox.Session) -> None:
    session.install("ruff")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session: nox.Session) -> None:
    session.install(".[plot]", "mypy")
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    session.install("-e", ".[test]")
    session.run("pytest", "-n", "2", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Print the figures of docs/performance.md. Keep the machine otherwise idle."""
    session.install(".[bench]")
    for name in session.posargs or [
        "conv3d_speed",
        "vector_speed",
        "largest_layer",
        "search_study",
    ]:
        session.run("python", "-m", f"experiments.{name}")
