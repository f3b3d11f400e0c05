import re
from pathlib import Path

import pytest
from checking import run_python

ROOT = Path(__file__).parents[1]
NAMES = "tutorial", "api", "transforms", "fitting", "rules", "from-jax", "cli", "architecture", "contributing"
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "benchmarks" / "README.md",
    *sorted((ROOT / "docs").glob("*.md")),
]


def blocks_in(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def run_code_in(page, folder):
    blocks = blocks_in(page, "python")
    assert blocks
    (folder / "model.py").write_text("\n".join(blocks), "utf-8")
    return run_python(folder / "model.py")


def prose_in(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", prose_in(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", NAMES)
def test_the_code_in_a_page_runs(name, tmp_path):
    run_code_in(ROOT / "docs" / f"{name}.md", tmp_path)


def test_the_readme_shows_the_adjoint_that_its_example_prints(tmp_path):
    [listing] = blocks_in(ROOT / "README.md", "py")
    assert listing in run_code_in(ROOT / "README.md", tmp_path)


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([\w./#-]+)\)", prose_in(page))]
    assert links
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), (page.name, link)
        assert not anchor or anchor in anchors_in(target), (page.name, link)
