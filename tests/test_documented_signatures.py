"""A signature that the manual spells out can be called as it is written."""

import inspect
import re

import ascendjax as aj
from tests.support import ROOT

SIGNATURE = re.compile(r"`(?:aj\.)?(\w+)\(([^`]*=None[^`]*)\)`")


def test_arguments_before_the_star_can_be_given_by_position():
    checked = set()
    for page in (ROOT / "docs").rglob("*.md"):
        for name, text in SIGNATURE.findall(page.read_text(encoding="utf-8")):
            if name not in aj.__all__:
                continue
            positional, _, by_keyword = text.partition("*")
            first_words = re.compile(r"(?:^|,)\s*(\w+)")
            names = first_words.findall(positional)
            keywords = dict.fromkeys(first_words.findall(by_keyword))
            bound = inspect.signature(getattr(aj, name)).bind_partial(*names, **keywords)
            assert list(bound.arguments)[: len(names)] == names, page
            checked.add(name)
    assert "write_tiling" in checked
