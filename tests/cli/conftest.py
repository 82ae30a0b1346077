import shlex

import pytest
from typer.testing import CliRunner

from ascendjax.cli import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command line in an empty folder, check its exit status and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def invoke(line, status=0, stream=None):
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return getattr(result, stream or ("stderr" if status == 2 else "stdout"))

    return invoke
