import re

import pytest

from tests.support import ROOT, flax_or_skip

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
@pytest.mark.slow
def test_the_snippets_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    if any("import torch" in snippet for snippet in snippets(page)):
        pytest.importorskip("torch")
    if any("from flax" in snippet for snippet in snippets(page)):
        flax_or_skip()
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(snippets(page)), page.name, "exec"), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
