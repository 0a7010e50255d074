"""The layers' contract rules out cycles between layers. This rules them out inside a layer too."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import nnbounds


def imported(source, modules):
    """Wherever the statement stands: in a function, or under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in modules else node.module


def require_no_cycle(sources):
    TopologicalSorter({module: set(imported(source, sources)) for module, source in sources.items()}).prepare()


def test_no_modules_import_each_other():
    top = Path(nnbounds.__file__).parent
    sources = {
        ".".join(path.relative_to(top.parent).with_suffix("").parts).removesuffix(".__init__"): path.read_text("utf-8")
        for path in top.rglob("*.py")
    }
    del sources["nnbounds"]  # it only names the interface, for type checkers
    require_no_cycle(sources)


def test_a_cycle_through_a_function_and_a_type_is_seen():
    with pytest.raises(CycleError):
        require_no_cycle({"p.a": "def f():\n    from p import b", "p.b": "if TYPE_CHECKING:\n    from p.a import f"})
