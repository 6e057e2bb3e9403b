"""All that is public has a numpydoc docstring, and its example runs."""

import doctest
import inspect
import pydoc
import re

import pytest
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

import streamelm
from streamelm.estimators.stored import ESTIMATORS
from streamelm.methods.registry import settings_of
from streamelm.options import OPTIONS
from support import labelled, refusal, small, store

pytestmark = pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning")
# No extended summary or "See Also" is asked for, and the summary follows the quotes.
OPTIONAL = {"ES01", "SA01", "GL01"}


def public():
    """By a name that leads to it. A method that estimators share comes once."""
    found = {getattr(streamelm, name): f"streamelm.{name}" for name in streamelm.__all__}
    del found[streamelm.figures]
    for name in ("by_size", "scatter", "components", "reconstructions"):
        found[getattr(streamelm.figures, name)] = f"streamelm.figures.{name}"
    for kind in ESTIMATORS.values():
        for name, member in inspect.getmembers(kind, inspect.isfunction):
            is_ours = member.__module__.startswith("streamelm")
            if is_ours and not name.startswith("_"):
                found.setdefault(inspect.unwrap(member), f"streamelm.{kind.__name__}.{name}")
    return sorted(found.values())


@pytest.mark.parametrize("name", public())
def test_docstring_and_its_example(name):
    result = validate(name)
    assert [error for error in result["errors"] if error[0] not in OPTIONAL] == []
    example = doctest.DocTestParser().get_doctest(result["docstring"], {}, name, None, 0)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted
    assert not outcome.failed


@pytest.mark.parametrize("method", ESTIMATORS)
def test_the_attributes_are_those_that_are_listed(method):
    nodes = {"n_hidden": 20} if "n_hidden" in settings_of(method) else {}
    model = small(method, **nodes).fit(*labelled(300))
    listed = {
        name.strip()
        for entry in NumpyDocString(inspect.getdoc(model))["Attributes"]
        for name in entry.name.split(",")
    }
    fitted = {name for name in dir(model) if re.fullmatch(r"[a-zA-Z]\w*_", name)}
    assert fitted | {"feature_names_in_"} == listed
    assert all(getattr(model, name) is not None for name in fitted)


@pytest.mark.parametrize("method", ESTIMATORS)
def test_a_methods_own_settings_come_first(method):
    names = list(inspect.signature(ESTIMATORS[method]).parameters)
    assert names[0] == "n_components"
    assert max(map(names.index, settings_of(method))) < names.index("precision")


def test_help_explains_every_parameter_on_two_screens():
    screens = pydoc.render_doc(streamelm.SELMAE, renderer=pydoc.plaintext).splitlines()[:50]
    for name in streamelm.SELMAE().get_params():
        assert any(re.match(rf"[ |]*(\w+, )*{name}(, \w+)* : ", line) for line in screens), name


@pytest.mark.parametrize("method", ESTIMATORS)
def test_the_flags_help_gives_the_true_default(method):
    for name, default in ESTIMATORS[method]().get_params().items():
        stated = name in OPTIONS and re.search(r"Default: ([\w.]+)\.$", OPTIONS[name].help)
        if stated and default is not None and name != "n_components":
            assert stated[1] == str(default)


def test_one_message_names_the_keyword_or_the_flag():
    x, _ = labelled(300)
    with pytest.raises(streamelm.UsageError, match=r"^n_components= must be"):
        streamelm.SELMAE(-1).fit(x)
    assert "--L must be" in refusal("fit", store("x.zarr", x), "--L", -1, status=2)
    x[5, 5] = float("nan")
    with pytest.raises(streamelm.StreamelmError, match="missing=") as caught:
        streamelm.SELMAE(3).fit(x)
    assert "--" not in str(caught.value)
    assert "--missing" in refusal("fit", store("gap.zarr", x), "--L", 3)
