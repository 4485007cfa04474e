"""Build docs/reference/ from the docstrings: `python docs/build_reference.py [--check]`.

The source is read and never imported, so the pages are the same under any Python and JAX.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "docs" / "reference"

# The pages of the names in `nj` itself, by the layers that define them.
TOPICS = {
    "recordings": ("Recordings and tables", ["data", "table"]),
    "models": ("Models", ["model"]),
    "fits": ("Fits", ["fitting", "core", "messages", "version"]),
    "analysis": ("Tests, checks and simulation", ["analysis", "goodness", "simulation", "report"]),
}
# Members and functions that only the package itself uses, though their names have no underscore.
INTERNAL = {
    "Recording": "bins span store coverage tracks exact points phases stretches window_starts "
    "track by_trial resampled",
    "Table": "cells",
    "GLM": "freeze",
    "Term": "freeze as_tuple",
    "Penalty": "freeze",
    "Family": "link_name attempts_signal check_attempts with_link",
    "Renewal": "interval_law renews unit_law",
    "Problem": "design rows segments with_layout loss each_train by_row",
    "Fit": "problem solution of layout check",
    "IntervalFit": "intervals estimate resolution",
    "Posterior": "inverse ridge hidden loose",
    "TimeRescaling": "null",
    "Code": "gaussian space index over",
    "Dynamics": "linear",
    "Estimate": "space",
    "Trials": "anchors given slack observed spikes conditions gather batches",
    "Law": "shape_name shape_for log_open moment_beyond information",
    "laws": "LAWS named",
    "likelihoods": "floats count_hazard short_of_certain possible stirling_remainder",
    "links": "Elementwise",
}
BASES = {"Term", "Family", "Penalty"}  # they are in no list of names, but users subclass them
OPAQUE = {"Layout", "Feature"}  # users only pass these on
ARRAY = r"(Float|Int|Bool|Real|Shaped|Key)\[([\w. |]+), '?([^'\]]*)'?\]"
CONVENTIONS = """\
Unless an entry says otherwise, times are in seconds, rates in spikes a second, and log-likelihoods
in nats. An array is shown with its axes: `Float[neuron, lag]`, or `jax.Float[neuron]` if it is
always JAX's. `*name` stands for any number of axes."""


class Reference:
    """The public names, with the classes that they return or extend, by page."""

    def __init__(self) -> None:
        self.package = griffe.load("neurojax", search_paths=[ROOT], allow_inspection=False)
        self.pages: dict[str, dict[str, griffe.Object]] = {page: {} for page in TOPICS}
        self.modules: dict[str, griffe.Module] = {}
        self.places: dict[str, tuple[str, str]] = {}  # by path: the page, and the name there
        self.undocumented: list[str] = []
        stub = (ROOT / "neurojax" / "__init__.pyi").read_text()
        for module, name in re.findall(r"^from \.(\S*) import (\w+)", stub, re.MULTILINE):
            found = self.find(f"neurojax.{module}.{name}".replace("..", "."))
            if found.is_module:
                self.add_module(
                    name, self.find("neurojax.model.bases") if name == "bases" else found
                )
            elif name != "__version__":
                self.add(self.topic(found), f"nj.{name}", found)
        waiting = [item for items in self.pages.values() for item in items.values()]
        returned = (c for f in waiting if f.is_function for c in self.classes_in(f.returns))
        self.results = {cls.name for cls in returned} - {"Code"} | {"Problem", "Curve"}
        for item in waiting:
            for other in self.related(item):
                if other.path not in self.places:
                    self.add(self.topic(other), other.name, other)
                    waiting.append(other)

    def find(self, path: str) -> griffe.Object:
        found = self.package.modules_collection[path]
        return found.final_target if found.is_alias else found

    def topic(self, item: griffe.Object) -> str:
        layer = item.path.split(".")[1]
        return next((page for page, (_, layers) in TOPICS.items() if layer in layers), layer)

    def add(self, page: str, name: str, item: griffe.Object) -> None:
        self.pages.setdefault(page, {})[name] = item
        self.places[item.path] = page, name

    def add_module(self, page: str, module: griffe.Module) -> None:
        self.modules[page] = module
        own = [name for name, member in module.members.items() if not member.is_alias]
        for name in module.exports or own:
            if not name.startswith("_") and name not in INTERNAL.get(page, "").split():
                self.add(page, f"nj.{page}.{name}", self.find(f"{module.path}.{name}"))

    def classes_in(self, annotation: griffe.Expr | str | None) -> Iterator[griffe.Class]:
        for part in annotation.iterate(flat=True) if isinstance(annotation, griffe.Expr) else ():
            with suppress(KeyError, griffe.AliasResolutionError):  # another package's
                if isinstance(part, griffe.ExprName):
                    found = self.find(part.canonical_path)
                    yield from [found] if found.is_class else []

    def related(self, item: griffe.Object) -> Iterator[griffe.Class]:
        if item.is_function:
            yield from self.classes_in(item.returns)
        elif item.is_class:
            yield from (base for base in item.mro() if base.name in BASES)
            for member in self.members(item):
                annotation = member.returns if member.is_function else member.annotation
                yield from (c for c in self.classes_in(annotation) if c.name not in OPAQUE)

    def members(self, cls: griffe.Class) -> list[griffe.Object]:
        """Its own and its inherited ones, but for those that a listed base class shows."""
        members, shown = {}, set()
        for base in [*reversed(cls.mro()), cls]:
            listed = base is not cls and (base.name in BASES or base.path in self.places)
            shown |= {*members, *base.members} if listed else set()
            shown |= set(INTERNAL.get(base.name, "").split())
            members |= base.members
        return [
            member
            for name, member in members.items()
            if name not in shown and (name == "__call__" or not name.startswith("_"))
        ]

    def link(self, item: griffe.Object) -> str:
        page, name = self.places[item.path]
        return f"[`{name}`]({page}.md#{'class-' * item.is_class}{anchor(name)})"

    def is_called(self, item: griffe.Object) -> bool:
        """Whether it is a class that users construct, rather than a result."""
        public = item.is_class and self.places[item.path][1].startswith("nj.")
        return public and item.name not in self.results

    def entry(self, name: str, item: griffe.Object, level: int = 2) -> Iterator[str]:
        kind = "class " * item.is_class  # or nj.Fit and nj.fit would share an anchor
        yield f"{'#' * level} {kind}`{name}`"
        if item.is_class and item.name in BASES:
            yield f"```text\nfrom {item.parent.path} import {item.name}\n```"
        elif item.is_function or self.is_called(item):
            yield f"```text\n{signature(name, item)}\n```"
        if not (text := prose(item)) and item.name != "__call__":  # its class may describe a call
            self.undocumented.append(name)
        yield from text
        if item.is_function:
            results = [self.link(c) for c in self.classes_in(item.returns) if c.path in self.places]
            yield from [f"See {', '.join(dict.fromkeys(results))}."] if results else []
        if item.is_class:
            if bases := [base for base in item.mro() if base.path in self.places]:
                yield f"It has the members of {', '.join(map(self.link, bases))}."
            if any(each.callable_path.endswith(".tabular") for each in item.decorators):
                table_link = self.link(self.find("neurojax.table.Table"))
                yield f"It is a named tuple, whose `table()` gives a {table_link}."
            yield from self.attributes(name, item)
            for member in self.members(item):
                if member.is_function:
                    yield from self.entry(f"{item.name}.{member.name}", member, 3)

    def attributes(self, name: str, cls: griffe.Class) -> Iterator[str]:
        meanings = {
            each.strip(): field.description
            for owner in [*reversed(cls.mro()), cls]
            for section in sections(owner)
            if section.kind.value == "attributes"
            for field in section.value
            for each in field.name.split(",")
        }
        rows, given = [], [each.name for each in arguments(cls) if self.is_called(cls)]
        for member in self.members(cls):
            meaning = " ".join(prose(member)) or meanings.get(member.name, "")
            if member.is_attribute and (meaning or member.name not in given):
                if not meaning and "property" in member.labels:
                    self.undocumented.append(f"{name}.{member.name}")
                rows.append([f"`{member.name}`", code(shaped(member.annotation)), meaning])
        yield from [table(["Attribute", "Type", "Meaning"], rows)] if rows else []

    def files(self) -> dict[str, str]:
        """Each page's text, by its file's name."""
        files, rows = {}, []
        for page, items in self.pages.items():
            title = TOPICS[page][0] if page in TOPICS else f"`nj.{page}`"
            names = ", ".join(map(self.link, items.values()))
            parts = [f"# {title}", *prose(self.modules.get(page)), CONVENTIONS, names]
            parts += [part for name, item in items.items() for part in self.entry(name, item)]
            files[f"{page}.md"] = parts
            rows.append([f"[{title}]({page}.md)", re.sub(r"`nj\.(\w+\.)?", "`", names)])
        files["README.md"] = [
            "# Reference",
            "`python docs/build_reference.py` builds these pages from the docstrings. `nj` is "
            "`neurojax`, and\n`nj.__version__` its version. A class with no `nj.` before its name "
            "is a result or a base class.",
            CONVENTIONS,
            table(["Page", "Names"], rows),
        ]
        note = "<!-- Built by docs/build_reference.py. Edit the docstrings. -->"
        return {name: "\n\n".join([note, *parts]) + "\n" for name, parts in files.items()}


def anchor(name: str) -> str:
    return name.lower().replace(".", "")


def code(text: str) -> str:
    return f"`{text}`" if text else ""


def table(header: list[str], rows: list[list[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *cells])


def shaped(annotation: griffe.Expr | str | None) -> str:
    """An annotation, with jaxtyping's arrays as `Float[neuron, lag]`."""

    def expanded(part: griffe.Expr | str) -> str:
        with suppress(AttributeError, KeyError, griffe.AliasResolutionError):
            alias = str(part.parent.modules_collection[part.canonical_path].value)
            return alias if re.match(ARRAY, alias) else str(part)
        return str(part)

    def axes(match: re.Match[str]) -> str:
        names = match[3].replace(" * ", " *").split()
        return f"{'jax.' * (match[2] == 'Array')}{match[1]}[{', '.join(names)}]"

    parts = (
        annotation.iterate(flat=True) if isinstance(annotation, griffe.Expr) else [annotation or ""]
    )
    return re.sub(ARRAY, axes, "".join(map(expanded, parts)))


def fields(cls: griffe.Class) -> list[griffe.Parameter]:
    """The arguments of a class whose constructor is made from its fields."""
    found = {}
    for base in [*reversed(cls.mro()), cls]:
        for name, field in base.attributes.items():
            if "instance-attribute" in field.labels and not name.startswith("_"):
                options = {"default": field.value}
                if str(field.value).startswith(("eqx.field(", "field(")):
                    options = {each.name: each.value for each in field.value.arguments}
                kind = "keyword-only" if options.get("kw_only") else "positional or keyword"
                found[name] = griffe.Parameter(
                    name,
                    annotation=field.annotation,
                    kind=griffe.ParameterKind(kind),
                    default=options.get("default"),
                )
    return sorted(found.values(), key=lambda each: each.kind.value == "keyword-only")


def arguments(item: griffe.Object) -> list[griffe.Parameter]:
    function = item.all_members.get("__init__") if item.is_class else item
    return list(function.parameters) if function else fields(item)


def signature(name: str, item: griffe.Object) -> str:
    words, starred = [], False
    for each in arguments(item):
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(each.kind.value, "")
        if each.kind.value == "keyword-only" and not starred:
            words.append("*")
        starred |= each.kind.value in ("keyword-only", "variadic positional")
        hint = "" if str(each.annotation) in ("None", "Any") else f": {shaped(each.annotation)}"
        default = "" if stars or each.default is None else f"{' = ' if hint else '='}{each.default}"
        words += [stars + each.name + hint + default] * (each.name not in ("self", "cls"))
    result = "" if item.is_class else f" -> {shaped(item.returns)}"
    line = f"{name}({', '.join(words)}){result}"
    lines = "".join(f"    {word},\n" for word in words)
    return line if len(line) <= 100 else f"{name}(\n{lines}){result}"


def sections(item: griffe.Object | None) -> list[griffe.DocstringSection]:
    return item.docstring.parse("google", warnings=False) if item and item.docstring else []


def prose(item: griffe.Object | None) -> list[str]:
    """A docstring as Markdown, but for its attributes."""
    parts = []
    for section in sections(item):
        if section.kind.value == "text":
            text = re.sub(r"docs/([\w-]+\.md)", r"[\1](../\1)", section.value)
            parts += [
                f"```pycon\n{part}\n```" if part.startswith(">>>") else part
                for part in text.split("\n\n")
            ]
        elif section.kind.value == "parameters":
            rows = [[code(each.name), each.description] for each in section.value]
            parts.append(table(["Argument", "Meaning"], rows))
        elif section.kind.value == "returns":
            parts.append("Returns: " + " ".join(each.description for each in section.value))
        elif section.kind.value != "attributes":
            raise ValueError(f"{item.path} has a docstring section of the kind {section.kind}.")
    return parts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the pages are out of date")
    reference = Reference()
    files = reference.files()
    old = {path.name: path.read_text(encoding="utf-8") for path in FOLDER.glob("*.md")}
    if parser.parse_args().check:
        if old != files:
            sys.exit("docs/reference is out of date. Run `python docs/build_reference.py`.")
        return
    FOLDER.mkdir(exist_ok=True)
    for name in old.keys() - files.keys():
        (FOLDER / name).unlink()
    for name, text in files.items():
        (FOLDER / name).write_text(text, encoding="utf-8")
    if reference.undocumented:
        sys.exit(f"These have no docstring: {', '.join(reference.undocumented)}")


if __name__ == "__main__":
    main()
