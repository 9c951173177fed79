"""The Python interface changes only on purpose. After that: python -m tests.test_interface"""

import ast
import inspect
import json
import re
from functools import cached_property
from pathlib import Path

import pytest

from emph_utils import paths
from tools import reference
from tools.reference import call, public_modules

PINNED = Path(__file__).parent / "fixtures" / "interface.txt"
ANNOUNCED = {"emph_utils.trainer.train_file"}  # breaks that the changelog explains
BUILT_BY_USERS = {
    "Encoded",
    "InputFormat",
    "Lab",
    "Network",
    "Recipe",
    "Sentence",
}  # the rest are only returned


def describe(name, value):
    if inspect.isclass(value):
        yield call(name, value) if value.__name__ in BUILT_BY_USERS else name
        for member, kind in vars(value).items():
            if member[0] != "_" and isinstance(kind, property | cached_property):
                yield f"{name}.{member}"
            elif member[0] != "_" and inspect.isroutine(kind):
                yield call(f"{name}.{member}", getattr(value, member))
    else:
        yield call(name, value) if callable(value) else name


def interface():
    names = {
        f"{m.__name__}.{name}": getattr(m, name) for m in public_modules() for name in m.__all__
    }
    return sorted(line for name, value in names.items() for line in describe(name, value))


def test_it_is_the_pinned_one():
    assert interface() == PINNED.read_text().splitlines()


def test_the_reference_is_what_the_docstrings_say():
    assert reference.PAGE.read_text("utf-8") == reference.page()


def keeps(released, now):
    """Whether every call that fits one signature means the same to the other."""
    if "(" not in released:
        return True
    old, new = (
        ast.parse(f"def f({line.partition('(')[2]}: ...").body[0].args for line in (released, now)
    )
    names = [[each.arg for each in arguments.args] for arguments in (old, new)]
    before, after = defaults(old), defaults(new)
    same = all(name in after and before[name] in (None, after[name]) for name in before)
    optional = all(after[name] is not None for name in after.keys() - before.keys())
    return names[1][: len(names[0])] == names[0] and same and optional


def defaults(arguments):
    padded = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
    named = zip(arguments.args + arguments.kwonlyargs, padded + arguments.kw_defaults, strict=True)
    return {each.arg: default and ast.unparse(default) for each, default in named}


@pytest.mark.parametrize(
    ("now", "kept"),
    [
        ("f(a, b=1, c=2, *, d=3)", True),
        ("f(a=0, b=1, *, e=4, d=3)", True),
        ("f(a, b=10, *, d=3)", False),
        ("f(a, b=1, *, d=30)", False),
        ("f(a, b, *, d=3)", False),
        ("f(a, c=2, b=1, *, d=3)", False),
        ("f(a, b=1, *, d=3, e)", False),
        ("f(a, b=1)", False),
    ],
)
def test_a_changed_default_or_order_counts_as_a_break(now, kept):
    assert keeps("f(a, b=1, *, d=3)", now) == kept


def test_every_released_name_and_argument_is_still_there():
    now = {line.partition("(")[0]: line for line in interface()}
    released = PINNED.with_name("released_interface.txt").read_text().splitlines()
    broken = {
        name
        for line in released
        if (name := line.partition("(")[0]) not in now or not keeps(line, now[name])
    }
    assert broken == ANNOUNCED
    changelog = (paths.ROOT / "CHANGELOG.md").read_text("utf-8")
    assert all(name.rpartition(".")[2] in changelog for name in ANNOUNCED)


def test_the_notebooks_and_the_docs_import_nothing_else():
    cells = [
        cell
        for path in paths.NOTEBOOKS.glob("*.ipynb")
        for cell in json.loads(path.read_text("utf-8"))["cells"]
    ]
    sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    for page in paths.ROOT.glob("docs/*.md"):
        sources += re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)
    used = {
        f"emph_utils.paths.{name}"
        for source in sources
        for name in re.findall(r"\bpaths\.(\w+)", source)
    }
    for node in (node for source in sources for node in ast.walk(ast.parse(source))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("emph_utils"):
            used |= {f"{node.module}.{alias.name}" for alias in node.names}
    assert used - {line.partition("(")[0] for line in interface()} == {"emph_utils.paths"}


if __name__ == "__main__":
    reference.PAGE.write_text(reference.page(), "utf-8")
    PINNED.write_text("".join(f"{line}\n" for line in interface()))
