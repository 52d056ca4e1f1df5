import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture(scope="session")
def python():
    """Runs code in a new process and returns what it printed. A variable that is None is removed."""

    def run(code, **variables):
        environment = {k: str(v) for k, v in (os.environ | variables).items() if v is not None}
        command = [sys.executable, "-c", textwrap.dedent(code)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
