"""The package structure that docs/architecture.md describes."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import slopewise
from slopewise import compiled
from slopewise.families import FAMILIES, get_family
from slopewise.smoothing import evidence

ROOT = Path(slopewise.__file__).parent
SOURCES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path.read_text("utf-8")
    for path in ROOT.rglob("*.py")
}
ARCHITECTURE = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text("utf-8")
LAYERS = re.findall(r"^\| `(\w+)/` \|", ARCHITECTURE, re.MULTILINE)
# The modules outside `families` that implement or register one family's fitting procedure.
FAMILY_PROCEDURES = {
    f"slopewise.fitting.{name}" for name in ("pipeline", "cox", "quantiles", "exact_quantiles", "point_masses")
}


def find_modules(pattern):
    return sorted(name for name, source in SOURCES.items() if re.search(pattern, source))


def test_package_imports_only_from_earlier_layers():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(LAYERS)
    violations = []
    for index, layer in enumerate(LAYERS):
        for name in (name for name in SOURCES if name.split(".")[1:2] == [layer]):
            imported = re.findall(r"(?:from|import) slopewise\.(\w+)", SOURCES[name])
            violations += [(name, package) for package in imported if package in LAYERS[index + 1 :]]
    assert violations == []


def test_import_graph_has_no_cycle():
    imports = {name: re.findall(r"from (slopewise[\w.]+) import", source) for name, source in SOURCES.items()}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


def test_no_module_tests_the_name_or_class_of_a_family_or_term():
    family_classes = "|".join(type(get_family(name)).__name__ for name in FAMILIES)
    name_test = rf"""(==|!=| in \() ?["']({"|".join(FAMILIES)})["']"""
    class_test = rf"isinstance\([^)]*({family_classes}|Smooth|Category|Interaction)\b"
    reflection = r"""type\([\w.]*family\)|(getattr|hasattr)\([\w.]*family, ["']"""
    assert find_modules(f"{name_test}|{class_test}|{reflection}") == []


def test_only_fitting_procedures_import_a_family_class():
    family_classes = {type(get_family(name)).__name__ for name in FAMILIES}
    importers = {
        name
        for name, source in SOURCES.items()
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.ImportFrom) and family_classes.intersection(alias.name for alias in node.names)
    }
    assert {name for name in importers if not name.startswith("slopewise.families")} <= FAMILY_PROCEDURES


def test_no_attribute_is_written_through_vars():
    assert find_modules(r"(vars\(\w+\)|__dict__)(\[[^]]+\] =|\.(update|pop|setdefault))") == []


def test_compiled_code_checksum_changes_with_an_imported_module(monkeypatch):
    before, read_bytes = compiled._compute_module_checksum(evidence.__name__), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read_bytes(path) + (b"#" if path.name == "priors.py" else b""))
    compiled._compute_module_checksum.cache_clear()
    after = compiled._compute_module_checksum(evidence.__name__)
    compiled._compute_module_checksum.cache_clear()
    assert after != before
    assert evidence.compute_candidate_posteriors.__qualname__.endswith(f"{before:08x}")
