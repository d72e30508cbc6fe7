"""The manual's links lead somewhere, and its table of errors is the header's."""

import re
from pathlib import Path

import pytest

import lpsd

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_errors_have_the_numbers_of_the_header_and_the_classes_of_python():
    header = (ROOT / "include/lpsd_batch.h").read_text().partition("typedef enum lpsd_op")[0]
    page = (ROOT / "docs/errors.md").read_text()
    listed = re.findall(r"^\| `(\w+)` \| (\d+) \|", page, re.M)
    assert {*listed, ("PENDING", "1")} == set(re.findall(r"X\((\w+), (\d+),", header))
    retries = re.findall(r"^\| `\w+` \| \d+ \| `(\w+)` \|.*\| (yes|no) \|$", page, re.M)
    assert retries
    for name, retry in retries:
        assert getattr(lpsd, name).retryable == (retry == "yes")
