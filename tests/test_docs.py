"""The manual's links, limits and reference. `python docs/run_examples.py` runs its code."""

import importlib
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import neurojax as nj
from docs.build_reference import Reference
from neurojax.data.limits import LIMITS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    targets = (child.attrGet("href") or child.attrGet("src") for child in inline)
    return {target for target in targets if target and "://" not in target}


def anchors(page):
    """As GitHub makes them from the headings."""
    parts = tokens(page)
    titles = (parts[i + 1].content for i, part in enumerate(parts) if part.type == "heading_open")
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_links_and_anchors_resolve():
    known, broken = {page: anchors(page) for page in PAGES}, []
    for page in PAGES:
        for link in links(page):
            name, _, anchor = link.partition("#")
            target = (page.parent / name).resolve() if name else page
            if not target.exists() or (anchor and known[target].count(anchor) != 1):
                broken.append(f"{page.name}: {link}")
    assert not broken


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= links(ROOT / "README.md")


def test_the_limits_are_those_of_the_code():
    text, limits = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8"), dict(LIMITS)
    for path in ROOT.glob("neurojax/**/*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for name in re.findall(r"^_?MAX_\w+", path.read_text(encoding="utf-8"), re.MULTILINE):
            limits[f"{module}.{name}"] = getattr(importlib.import_module(module), name)
    for name, value in limits.items():
        power = str(value.bit_length() - 1).translate(str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹"))
        assert (f"| 2{power}" if value.bit_count() == 1 else f"| {value:,} ") in text, name


@pytest.fixture(scope="module")
def reference():
    built = Reference()
    return built, "".join(re.findall(r"^#.*\n", "".join(built.files().values()), re.MULTILINE))


def test_every_public_name_is_in_the_reference(reference):
    names = ["nj.sklearn.GLMRegressor"]
    for name in set(nj.__all__) - {"__version__"}:
        if not isinstance(found := getattr(nj, name), type(nj)):
            names.append(f"nj.{name}")
        else:
            defined = importlib.import_module("neurojax.model.bases") if name == "bases" else found
            names += [f"nj.{name}.{each}" for each in getattr(defined, "__all__", ())]
    names += ["nj.laws.Gamma", "nj.likelihoods.poisson", "nj.links.softplus", "Table"]
    names += ["Recording.split", "Fit.score", "Problem.objective", "Table.write", "Connectivity"]
    assert [name for name in names if f" `{name}`\n" not in reference[1]] == []


def test_everything_in_the_reference_has_a_docstring(reference):
    assert reference[0].undocumented == []
