"""Print a pip constraints file that pins each dependency to its lower bound in pyproject.toml."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirements in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in requirements:
        if bound := re.match(r"([\w-]+)>=([\d.]+)", requirement):
            print(f"{bound[1]}=={bound[2]}")
