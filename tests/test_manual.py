"""Every Python block of the manual runs, and so does every block of each released manual."""

import shutil

import pytest
from stored_models import ROOT, STORED_DIRECTORY, extract_programs

PROGRAMS = extract_programs() | {
    f"{path.parent.parent.name}/{path.stem}": path.read_text("utf-8")
    for path in sorted(STORED_DIRECTORY.glob("*/programs/*.txt"))
}


@pytest.mark.parametrize("page", PROGRAMS)
def test_snippets_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    namespace = {"__name__": page}
    exec(compile(PROGRAMS[page], page, "exec"), namespace)
    assert "kta" in namespace
