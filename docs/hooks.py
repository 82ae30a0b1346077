"""What MkDocs needs to build the reference page."""

import re

import griffe

import ascendjax


def on_page_markdown(markdown: str, **_: object) -> str:
    """List the public names, so that the page cannot fall behind."""
    modules = ["reg", "nn", "plot"]
    names = sorted(set(ascendjax.__all__) - set(modules), key=str.lower) + modules
    entries = "\n\n".join(f"::: ascendjax.{name}" for name in names)
    return markdown.replace("<!-- public names -->", entries)


class FenceExamples(griffe.Extension):
    """Markdown would read a docstring's `>>>` as a quotation."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            example = re.compile(r"^>>> .*(\n.+)*", re.MULTILINE)
            obj.docstring.value = example.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)
