"""The top-level modules of each crate below the Rust API import each other in no circle."""

import graphlib
import re
from pathlib import Path

import pytest

CRATES = Path(__file__).parents[2] / "crates"
LOWER = sorted(path.name for path in CRATES.glob("sparsa-*") if path.name != "sparsa-py")


def code_of(path):
    """The source without its comments and its unit tests."""
    code = re.sub(r"//.*", "", path.read_text())
    return re.split(r"#\[cfg\((?:all\()?test\b.*\nmod \w+ \{", code)[0]


def heads(code, root):
    """The first name of each path that starts with `root`, also within `root::{...}`."""
    for match in re.finditer(rf"(?<![\w:]){root}::(\w+|\{{[^;]*)", code):
        nested = match[1].removeprefix("{")
        while (flat := re.sub(r"\{[^{}]*\}", "", nested)) != nested:
            nested = flat
        yield from (re.findall(r"\w+", item)[0] for item in nested.split(",") if item.strip("} \n"))


def import_graph(source):
    files = {path: path.relative_to(source).with_suffix("").parts for path in source.rglob("*.rs")}
    files = {path: parts for path, parts in files.items() if "tests" not in parts}
    owner = {parts[0]: parts[0] for parts in files.values()}
    # A name at the crate's root belongs to the module that it is re-exported from, or that has the
    # macro. Anything else there belongs to `lib.rs` itself.
    root = code_of(source / "lib.rs")
    for module, names in re.findall(r"use (?:self::|crate::)?(\w+)::([^;]+);", root):
        if module in owner:
            owner |= {name: module for name in re.findall(r"\w+", names) if name not in owner}
    for path, parts in files.items():
        macros = re.findall(r"macro_export\]\s+macro_rules! (\w+)", code_of(path))
        owner |= dict.fromkeys(macros, parts[0])
    graph = {parts[0]: set() for parts in files.values()}
    for path, parts in files.items():
        code, depth = code_of(path), len(parts) - (parts[-1] == "mod")
        names = [*heads(code, "crate"), *heads(code, "::".join(["super"] * depth))]
        if parts == ("lib",):
            items = re.sub(r"(?m)^pub\S* use [^;]+;", "", code)
            names = re.findall(r"(?<![\w:])(\w+)::", items)
            graph["lib"] = {owner[name] for name in names if name in owner} - {"lib"}
        else:
            graph[parts[0]] |= {owner.get(name, "lib") for name in names} - {parts[0]}
    return graph


@pytest.mark.parametrize("crate", LOWER)
def test_the_modules_of_a_crate_have_no_import_circle(crate):
    graph = import_graph(CRATES / crate / "src")
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)


def test_a_circle_is_found_through_every_spelling_of_an_import(tmp_path):
    sources = {
        "lib.rs": "pub use c::Thing;",
        "a.rs": "use crate::{b::{x, y}, d};",
        "b/mod.rs": "fn f(thing: crate::Thing) {}",
        "c/inner.rs": "use super::super::a::z;",
        "d.rs": "// crate::a",
    }
    for name, code in sources.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(code)
    expected = {"lib": set(), "a": {"b", "d"}, "b": {"c"}, "c": {"a"}, "d": set()}
    assert import_graph(tmp_path) == expected


def test_the_file_formats_need_the_base_alone():
    manifest = (CRATES / "sparsa-io" / "Cargo.toml").read_text()
    assert re.findall(r"(?m)^sparsa-\w+", manifest) == ["sparsa-base"]
