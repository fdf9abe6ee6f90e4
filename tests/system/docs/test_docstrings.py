"""Every public name has a docstring with an example that gives what it shows, and every command a help."""

import doctest
import inspect
import pydoc
import re
import shlex
from functools import cached_property

import pytest

import adryad as ad
from adryad import ml
from adryad.cli import _parser, usage

# Other layers of adryad call these, and users do not.
INTERNAL = {
    *(f"Graph.{name}" for name in ("as_merge", "inputs", "outputs", "pinned", "plan", "programs", "twin")),
    "Inputs.sides",
    "Inputs.streams",
}
NEED_A_CLUSTER = {"connect", "ClusterError", "on_dask", "on_slurm"}


def is_method(member):
    return inspect.isfunction(member) or isinstance(member, (property, cached_property))


def public_names():
    named = {"adryad": ad, "ml": ml}
    named |= {name: getattr(ad, name) for name in dir(ad)}
    named |= {f"ml.{name}": getattr(ml, name) for name in ml.__all__}
    classes = {name: value for name, value in named.items() if inspect.isclass(value)}
    # Only operators call an aggregator's methods.
    classes = {name: value for name, value in classes.items() if not issubclass(value, ad.Aggregator)}
    for owner, kind in (classes | {"Dataset.later": type(ad.range(0).later)}).items():
        methods = inspect.getmembers(kind, is_method)
        named |= {f"{owner}.{name}": method for name, method in methods if not name.startswith("_")}
    return {name: value.__doc__ or "" for name, value in named.items() if name not in INTERNAL}


DOCSTRINGS = public_names()
# An action and its `later` form share one, which need run only once.
FIRST_NAME_OF = {text: name for name, text in reversed(DOCSTRINGS.items())}


def example_of(name):
    variables = {"ad": ad, "__name__": "__main__"}
    return doctest.DocTestParser().get_doctest(DOCSTRINGS[name], variables, name, None, 0)


def test_every_public_name_has_a_description_and_an_example():
    assert {"range", "Dataset.map", "Dataset.later.write_csv", "Expression.year", "ml.KMeans.fit"} < {
        *DOCSTRINGS
    }
    assert [name for name, text in DOCSTRINGS.items() if not text.partition(">>>")[0].strip()] == []
    assert [name for name in DOCSTRINGS if not example_of(name).examples] == []


def test_both_forms_of_an_action_show_their_own_signature():
    numbers = ad.range(3)
    assert str(inspect.signature(numbers.take)) == "(n: int) -> list[+T]"
    assert inspect.signature(numbers.later.count).return_annotation == ad.Action[int]
    assert "show(self, n: int = 20) -> None\n |      Print the first" in pydoc.plaintext.document(ad.Dataset)


@pytest.mark.parametrize("name", sorted({*FIRST_NAME_OF.values()} - NEED_A_CLUSTER))
def test_an_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example, report = example_of(name), []
    assert any(each.want for each in example.examples), "it shows no result"
    failed, _ = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(
        example, out=report.append
    )
    assert not failed, "".join(report)


@pytest.mark.parametrize("words", ["", "launch", *usage.COMMANDS, *map("launch {}".format, usage.LAUNCHERS)])
def test_the_help_of_a_command_has_examples_that_it_accepts(words, capsys):
    with pytest.raises(SystemExit, match="0"):
        _parser().parse_args([*words.split(), "--help"])
    examples = re.findall(r"^  adryad (.+)", capsys.readouterr().out, re.MULTILINE)
    assert examples
    for example in examples:
        assert example.startswith(words)
        assert _parser().parse_args(shlex.split(example)).function
