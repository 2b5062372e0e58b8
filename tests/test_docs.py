"""The manual's links, and the source's pointers into it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
SOURCE_FOLDERS = (
    "aezone",
    "benchmarks",
    "boards",
    "edge",
    "export",
    "firmware_bridge",
    "tests",
    "zone_training",
)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_broken(link, start):
    name, _, anchor = link.partition("#")
    target = start.parent / name if name else start
    return not target.is_file() or bool(anchor and anchor not in anchors(target))


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *MANUAL], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert [link for link in links(page) if is_broken(link, page)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert MANUAL and set(MANUAL) <= linked


def test_every_page_that_the_source_names_exists():
    files = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*.py")]
    files += [path for path in (ROOT / "boards").iterdir() if path.is_file()]
    named = {
        (str(path.relative_to(ROOT)), link)
        for path in files
        for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text("utf-8"))
    }
    assert named and sorted(pair for pair in named if is_broken(pair[1], ROOT / "README.md")) == []
