"""An edit to a function of one's own, or to what it reads, never gets the old record."""

import os
import subprocess
import sys
from dataclasses import replace
from types import ModuleType

import pytest
from tiny import planted

from emph_utils import paths
from emph_utils.errors import EmphError
from emph_utils.recipes import Augmentation, Loss, Recipe
from emph_utils.study import _functions
from emph_utils.study._functions import changes, comparable, fingerprints
from emph_utils.study.records import read_record, write_record
from emph_utils.study.runs import Run

LOSS = """
POWER = 2
def f(logits, targets):
    return (logits.sigmoid() - targets).abs().pow(POWER).mean()
"""
EDITS = {  # a program, with the part that is edited in «before|after»
    "operator": "def f(a, b): return a «+|-» b",
    "literal": "def f(a, b): return «0.5|0.25» * a",
    "method": "def f(a, b): return a.«mean|sum»()",
    "keyword": "def f(a, b): return a.clamp(«min|max»=0)",
    "arguments": "def f(«a, b|b, a»): return a - b",
    "indentation": "def f(a, b):\n  if b:\n    a += 1\n  «  |»a += 2\n  return a",
    "global": "W = «1|2»\ndef f(a, b): return W * a",
    "in a comprehension": "W = «1|2»\ndef f(a, b): return [W * x for x in a]",
    "default": "def f(a, b, *, w=«1|2»): return w * a",
    "closure": "def make(w): return lambda a, b: w * a\nf = make(«1|2»)",
    "helper": "def g(x): return «x|-x»\ndef f(a, b): return g(a)",
    "helper's constant": "W = «1|2»\ndef g(x): return g(W * x)\ndef f(a, b): return g(a)",
    "dictionary": "C = {'w': [1, «1|2»]}\ndef f(a, b): return C['w']",
    "set": "S = {'sale', '«free|new»'}\ndef f(a, b): return a in S",
    "functions in a list": "G = [lambda x: «x|-x», lambda x: x]\ndef f(a, b): return G[0](a)",
    "partial": "import functools\ndef g(a, b, w): return w\nf = functools.partial(g, w=«1|2»)",
    "cached": "import functools\n@functools.cache\ndef g(): return «1|2»\nf = lambda a, b: g()",
    "decorated": "import torch\n@torch.enable_grad()\ndef f(a, b): return «a|b»",
    "array": "import numpy\nW = numpy.ones(2000)\nW[999] = «1|2»\ndef f(a, b): return W",
    "tensor": "import torch\nW = torch.tensor([«1|2».0])\ndef f(a, b): return W",
    "pattern": "import re\nP = re.compile('x' * 300 + '«a|b»')\ndef f(a, b): return P",
    "library object": "import torch\nf = torch.nn.HuberLoss(delta=«1|2».0)",
    "library function": "from torch.nn.functional import «l1_loss|mse_loss» as f",
    "attribute": "class C: w = «1|2»\nc = C()\ndef f(a, b): return c.w",
    "instance": "class C:\n  def g(self, a, b): return self.w\nc = C()\nc.w = «1|2»\nf = c.g",
    "property": "class C:\n  @property\n  def w(self): return «1|2»\ndef f(a, b): return C().w",
    "static method": "class C:\n  @staticmethod\n  def w(): return «1|2»\nf = lambda a, b: C.w()",
    "class": "import torch\nclass B(torch.nn.Module):\n  def forward(s): return «1|2»\n"
    "class f(B):\n  def __init__(s): super().__init__()",
}


def versions(program):
    start, _, rest = program.partition("«")
    edit, _, end = rest.partition("»")
    return [start + each + end for each in edit.split("|")]


def defined(program, **names):
    exec(program, names := {"__name__": "__main__", **names})
    return names["f"]


def prints(function):
    return fingerprints(Run(Recipe(loss=Loss("mine", 1, function)), planted(2)))


@pytest.mark.parametrize("kind", EDITS)
def test_an_edit_shows_and_a_second_definition_does_not(kind):
    before, after = versions(EDITS[kind])
    assert changes(prints(defined(before)), prints(defined(after)))
    assert prints(defined(before)) == prints(defined(before))


def test_a_constant_in_a_module_of_ones_own_is_named():
    settings = ModuleType("settings")
    function = defined("def f(a, b): return settings.W * a", settings=settings)
    settings.W, settings.UNREAD = 1, 1
    before = prints(function)
    settings.W, settings.UNREAD = 2, 2
    assert changes(before, prints(function)) == ["settings in the loss 'mine'.W"]


def test_comments_names_and_neighbours_are_no_edit():
    import torch

    plain = defined("def f(a, b): return torch.abs(a - b)", torch=torch)
    dressed = (
        'import torch\n\ndef g(a, b):\n  "Mine."\n  # the gap\n  return torch.abs(a - b)\nf = g'
    )
    assert not changes(prints(plain), prints(defined(dressed)))


def test_under_another_python_the_source_decides(monkeypatch):
    def one(a, b):
        return a - b

    def other(a, b):
        return b - a

    recorded, sourceless = prints(one), prints(defined(LOSS))
    monkeypatch.setattr(_functions, "_PYTHON", "bytecode 9.9")
    assert (changes(recorded, prints(one)), comparable(recorded, prints(one))) == ([], True)
    assert changes(recorded, prints(other))
    assert not comparable(sourceless, prints(defined(LOSS)))


@pytest.mark.slow
def test_a_new_process_has_the_same_fingerprints():
    programs = [versions(each)[0] for each in EDITS.values()]
    check = f"from test_functions import *; print([prints(defined(p)) for p in {programs!r}])"
    folders = os.pathsep.join(str(paths.ROOT / each) for each in ("", "tests", "tests/study"))
    environment = os.environ | {"PYTHONHASHSEED": "5", "PYTHONPATH": folders}
    printed = subprocess.check_output([sys.executable, "-c", check], env=environment, text=True)
    assert printed.strip() == str([prints(defined(each)) for each in programs])


def ask(lab, recipe, program, version=1):
    return lab.cross_validate({"a": replace(recipe, loss=Loss("mine", version, defined(program)))})


def test_the_lab_stops_at_an_edit_until_the_version_is_raised(lab, recipe, trained):
    ask(lab, recipe, LOSS), ask(lab, recipe, LOSS)
    assert len(trained) == 2
    with pytest.raises(EmphError, match=r"changed: POWER in the loss 'mine'\. Raise the version"):
        ask(lab, recipe, LOSS.replace("2", "3"))
    with pytest.raises(EmphError, match="changed: the code of the loss 'mine'"):
        ask(lab, recipe, LOSS.replace("- targets", "+ targets"))
    ask(lab, recipe, LOSS.replace("2", "3"), version=2)
    assert len(trained) == 4


def test_an_augmentation_is_guarded_alike_and_may_count_its_calls(lab, recipe, trained):
    def ask(function):
        lab.cross_validate({"a": replace(recipe, augmentation=Augmentation("mine", 1, function))})

    counting = defined("calls = []\ndef f(sentence, rng):\n  calls.append(1)\n  return sentence")
    ask(counting), ask(counting)
    assert len(trained) == 2
    with pytest.raises(EmphError, match="the code of the augmentation 'mine'"):
        ask(lambda sentence, rng: sentence)


def test_an_edited_function_does_not_resume_the_old_ones_run(lab):
    runs = [
        Run(Recipe(loss=Loss("mine", 1, defined(program))), planted(2))
        for program in (LOSS, LOSS, LOSS.replace("2", "3"))
    ]
    same, again, edited = map(lab.store().state_file, runs)
    assert same == again != edited


def test_a_record_without_fingerprints_is_used_and_marked(lab, recipe, trained):
    assert "checked" not in ask(lab, recipe, LOSS).notes["a"]
    for path in (lab.out / "runs").iterdir():
        record = read_record(path)
        del record.provenance["functions"]
        write_record(record, path)
    assert "its function cannot be checked" in ask(lab, recipe, LOSS).table().loc["a", "note"]
    assert len(trained) == 2
