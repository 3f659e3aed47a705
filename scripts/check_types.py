"""Run strict mypy on the source, laid out as it is installed.

Under the package-dir mapping, `mypy -p flowlane` reads one folder and reports success. So this
builds a tree of links, and fails if mypy saw fewer files than the source has.
"""

import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main() -> int:
    config = ROOT / "pyproject.toml"
    folders = tomllib.loads(config.read_text())["tool"]["setuptools"]["package-dir"]
    with tempfile.TemporaryDirectory() as tree:
        count = 0
        for package, folder in folders.items():
            for source in (ROOT / folder).rglob("*.py"):
                link = Path(tree, *package.split("."), source.relative_to(ROOT / folder))
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(source)
                count += 1
        command = [sys.executable, "-m", "mypy", "--config-file", str(config), "flowlane"]
        command += ["--cache-dir", str(ROOT / ".mypy_cache")]
        mypy = subprocess.run(command, cwd=tree, capture_output=True, text=True, check=False)
    print(mypy.stdout + mypy.stderr, end="")
    seen = re.search(r"(\d+) source files", mypy.stdout)
    if seen is None or int(seen[1]) < count:
        print(f"mypy did not check all {count} source files")
        return 1
    return mypy.returncode


if __name__ == "__main__":
    sys.exit(main())
