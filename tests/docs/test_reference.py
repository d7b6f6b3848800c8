import re
from importlib import import_module
from pathlib import Path

import pygno

ROOT = Path(__file__).parents[2]


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
                assert anchor in anchors, (page, file, anchor)


def test_the_page_on_the_paper_has_every_equation_and_only_names_that_exist():
    page = (ROOT / "docs/paper.md").read_text("utf-8")
    numbers = " ".join(re.findall(r"^\| ([\d, –]+) \|", page, re.MULTILINE))
    spans = (map(int, (a, b or a)) for a, b in re.findall(r"(\d+)(?:–(\d+))?", numbers))
    assert sorted(n for a, b in spans for n in range(a, b + 1)) == [*range(1, 43)]
    for name in re.findall(r"`([A-Z]\w+)", page):
        assert name in pygno.nn.__all__ + pygno.models.__all__
    for module, name in re.findall(r"`(?!data\.)([a-z]+)\.(\w+)", page):
        assert hasattr(import_module(f"pygno.{module}".removesuffix(".pygno")), name)
