"""Rebuild the shipped reports and their index: `uv run python reports/build.py [STUDY ...]`.

Repeats are kept in results/, so a build that was stopped resumes. Delete that folder to run
them all again, as you must after changing a method's code.
"""

import argparse
import re
import tomllib
from pathlib import Path

from eivppl.cli.common import progress_bar
from eivppl.files import atomic_path
from eivppl.report.page import Cell, Page, Paragraph, Section, Table
from eivppl.study.run import run_study

ROOT = Path(__file__).resolve().parents[1]
SPECS = {path.stem: path for path in sorted((ROOT / "studies").glob("*.toml"))}


def build(name: str, workers: int | None) -> None:
    folder = ROOT / "results" / name
    with progress_bar(name) as progress:
        print(run_study(SPECS[name], folder, workers=workers, progress=progress))
    with atomic_path(ROOT / "reports" / f"{name}.html") as temporary:
        temporary.write_bytes((folder / "report.html").read_bytes())


def write_index() -> None:
    rows = []
    for name, path in SPECS.items():
        if (ROOT / "reports" / f"{name}.html").exists():
            spec = tomllib.loads(path.read_text(encoding="utf-8"))
            about = re.split(r"(?<=[.?])\s+(?=[A-Z])", spec.get("description", "").strip())[0]
            rows.append([Cell(spec["title"], link=f"{name}.html"), about])
    blocks = [
        Table(["Report", "Subject"], rows, prose=(0, 1)),
        Paragraph("Each report ends with its spec. The script reports/build.py rebuilds them all."),
    ]
    page = Page(
        "eivppl",
        "Simulation studies of curve fitting with noisy inputs",
        [Section("Reports", blocks)],
    )
    page.write(ROOT / "reports" / "index.html")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=SPECS, help="by default, all of them")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    for study in arguments.studies or SPECS:
        build(study, arguments.workers)
    write_index()
