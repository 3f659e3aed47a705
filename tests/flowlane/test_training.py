import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_remotely.py"


def test_the_example_learns_on_a_server():
    command = [sys.executable, EXAMPLE]
    printed = subprocess.run(
        command, capture_output=True, text=True, check=True, timeout=120
    ).stdout
    *losses, accuracy = (float(line.split()[-1]) for line in printed.splitlines())
    assert losses[-1] < losses[0] / 4
    assert accuracy > 0.9
