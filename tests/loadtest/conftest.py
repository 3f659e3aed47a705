import json

import pytest

from flowlane.cli import main


@pytest.fixture
def body(tmp_path):
    """The flags that post a small file."""
    (tmp_path / "body.json").write_text('{"x": 1}')
    return f"--body={tmp_path / 'body.json'}"


@pytest.fixture
def loadtest(tmp_path, capsys):
    """Runs the command. Gives its JSON, with its exit `status` and what it `printed`."""

    def run(*arguments):
        file = tmp_path / "report.json"
        file.unlink(missing_ok=True)
        with pytest.raises(SystemExit) as ending:
            main(["loadtest", f"--json={file}", *map(str, arguments)])
        report = json.loads(file.read_text()) if file.exists() else {}
        return {**report, "status": ending.value.code, "printed": capsys.readouterr().out}

    return run
