import importlib
import inspect
import pkgutil
import re
from importlib import metadata

import pytest

import ascendjax as aj
from tests.support import DATA
from tests.surface import surface


def test_public_names_signatures_and_flags_are_the_pinned_ones():
    # Released programs rely on these. Add to the file; a line may change only by gaining keywords.
    assert surface() == (DATA / "surface.txt").read_text(encoding="utf-8").splitlines()


def public_functions():
    for module in (aj, aj.reg, aj.nn):
        yield from filter(inspect.isfunction, (getattr(module, name) for name in module.__all__))


@pytest.mark.parametrize(
    "function", list(public_functions()), ids=lambda function: function.__name__
)
def test_a_docstring_names_every_argument_and_the_result(function):
    signature, (_, _, sections) = inspect.signature(function), function.__doc__.partition("Args:")
    described = re.findall(r"\w+", " ".join(re.findall(r"^ +([*\w, ]+): ", sections, re.M)))
    assert set(signature.parameters) <= set(described)
    assert "Returns:" in function.__doc__ or signature.return_annotation == "None"
    assert len(str(signature)) < 700


def test_no_package_is_shadowed_by_a_function():
    for module in pkgutil.iter_modules(aj.__path__):
        if module.ispkg:
            assert importlib.import_module(f"ascendjax.{module.name}") is getattr(aj, module.name)


def test_the_version_is_the_installed_one():
    assert aj.__version__ == metadata.version("ascendjax")
