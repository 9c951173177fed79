"""The Python interface changes only on purpose. After that: python -m tests.test_interface"""

import ast
import inspect
import json
import re
from functools import cached_property
from pathlib import Path

from emph_utils import paths
from tools import reference
from tools.reference import call, public_modules

PINNED = Path(__file__).parent / "fixtures" / "interface.txt"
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


def test_every_released_name_and_argument_is_still_there():
    """A released call may only gain arguments at its end."""
    now = {line.partition("(")[0]: line for line in interface()}
    for release in PINNED.parent.glob("released/*/interface.txt"):
        for line in release.read_text().splitlines():
            assert now[line.partition("(")[0]].startswith(line.removesuffix(")"))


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
