"""Runs the manual: every Python block, each example, and the report in a browser."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from meshconv.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# DeepLabV3+ needs an environment of its own.
EXAMPLES = [path for path in sorted((ROOT / "examples").glob("*.py")) if path.stem != "deeplab"]


def run(arguments, folder):
    options = {"capture_output": True, "text": True, "env": os.environ | {"MPLBACKEND": "agg"}}
    done = subprocess.run(arguments, cwd=folder, **options)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_runs_and_links_lead_somewhere(page, tmp_path):
    text = page.read_text("utf-8")
    for target in re.findall(r"\]\((?!https?:)([\w./-]+\.\w+)[#)]", text):
        assert (page.parent / target).exists(), target
    run([sys.executable, "-c", "\n".join(re.findall(r"```python\n(.*?)```", text, re.S))], tmp_path)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_makes_its_picture(example, tmp_path):
    run([sys.executable, example, "picture.png", "--small"], tmp_path)
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_loads_nothing_and_logs_nothing(tmp_path):
    (tmp_path / "<img src=x>.csv").write_text("x,y\n0,0\n2,0\n2.2,1.5\n0,1.4\n")
    shapes = ["tank", str(tmp_path / "<img src=x>.csv")]
    options = ["--preset", "smoke", "--approaches", "linear", "--out", str(tmp_path)]
    main(["compare", "--shapes", *shapes, *options])
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync enable-logging=stderr dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [f"--{flag}" for flag in (*flags.split(), f"user-data-dir={tmp_path / 'profile'}")]
    done = run(["chromium", *command, (tmp_path / "report.html").as_uri()], tmp_path)
    assert "<h3>&lt;img src=x&gt;.csv</h3>" in done.stdout
    links = re.findall(r'(?:src|href)="([^"]*)', done.stdout)
    assert links and all(link.startswith("data:") for link in links)
    assert ":CONSOLE" not in done.stderr
