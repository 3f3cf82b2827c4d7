import ast
import re
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def plain(name):
    return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")


def imported():
    for path in (ROOT / "finetune").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                yield from (name.split(".")[0] for name in names)


def test_every_imported_library_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [
        name
        for extra, names in project["optional-dependencies"].items()
        if extra not in ("dev", "docs")
        for name in names
    ]
    declared = {*map(plain, project["dependencies"] + extras), "triton"}  # torch brings the triton that fits it
    owners = packages_distributions()
    libraries = set(imported()) - sys.stdlib_module_names - {"finetune"}
    assert {name for name in libraries if declared.isdisjoint(map(plain, owners.get(name, [name])))} == set()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains_outside_the_checkout(source, tmp_path, encoder):
    def run(*words):
        done = subprocess.run(list(map(str, words)), cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    # The libraries are borrowed from this environment. Its link to the checkout is not, as that is a .pth file.
    venv.create(tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    packages = Path(run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        [package] = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package)
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))

    assert run(python, "-c", "import finetune; print(finetune.__file__)").startswith(str(packages))
    model = ["--model", encoder()] if source == "wheel" else ["--model", "hmm"]
    assert "Test scores" in run(python.with_name("finetune"), "train", "ner", *model)
    assert "<html" in (tmp_path / "runs" / "ner-1" / "report.html").read_text(encoding="utf-8")
