import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_commands_run_from_an_installed_wheel(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "meshconv", source / "meshconv", ignore=lambda *_: ["__pycache__"])
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)

    def python(*arguments):
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
        return subprocess.check_output([sys.executable, *map(str, arguments)], **options)

    python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", source)
    python("-m", "pip", "install", "--no-deps", "--target", site, *tmp_path.glob("dist/*.whl"))
    assert str(site) in python("-c", "import meshconv; print(meshconv.__file__)")
    for command in (
        "simulate --setup kit4 --count 1 --out cases",
        "reconstruct cases/data.npz --reference cases/reference.npz --samples 2 --out images",
        "compare --preset smoke --approaches kernel --out comparison",
    ):
        python(site / "bin" / "meshconv", *command.split())
    assert (tmp_path / "images/data.png").is_file()
    assert "kernel" in (tmp_path / "comparison/report.html").read_text("utf-8")
