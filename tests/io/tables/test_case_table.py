import csv
import io

import pytest

from ascendjax.io.tables.rows import read_table
from tests.support import DATA, refused

TEXT = (DATA / "cases.csv").read_text()
HEADER, *LINES = TEXT.splitlines(keepends=True)


def resaved(**dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(csv.reader(io.StringIO(TEXT)))
    return out.getvalue()


@pytest.fixture
def read(tmp_path):
    def saved_and_read(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return read_table(tmp_path / "t.csv")

    return saved_and_read


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + resaved(),
        "sep=;\n" + resaved(delimiter=";"),
        resaved(delimiter="\t", quoting=csv.QUOTE_ALL, lineterminator="\r"),
        'Sign-off "cases,,\n\n' + HEADER.upper() + ",,,,\n# ours\n" + "\n".join(LINES) + HEADER,
    ],
)
def test_tables_as_spreadsheets_save_them(read, text):
    assert [(row.digest, row.fault) for row in read(text)] == [
        (row.digest, "") for row in read(TEXT)
    ]


@pytest.mark.parametrize(
    "name", ["../up", "/abs", "a\\b", ".hidden", "C:x", "a\x1b", "", "x" * 201, "PLAIN_fp16"]
)
def test_a_bad_name_spoils_only_its_row(read, name):
    faults = [row.fault for row in read(TEXT.replace("strided,", f"{name},"))]
    assert faults.pop(3).startswith("line 5, column testcase_name")
    assert not any(faults)


def test_a_broken_quote_spoils_only_its_row(read):
    faults = [row.fault for row in read(TEXT.replace("strided,", 'strided,"'))]
    assert faults.pop(3).startswith("line 5: broken CSV")
    assert faults == [""] * 6


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("\xff" + TEXT, "latin-1", "not text in UTF-8, UTF-16 or GBK"),
        ("".join(LINES), "utf-8", "no header"),
        (HEADER, "utf-8", "no cases"),
        (TEXT.replace("op_name", "operator"), "utf-8", "lacks op_name"),
        (TEXT.replace("soc_series", "attributes"), "utf-8", "attributes appears twice"),
    ],
)
def test_refusals(read, text, encoding, message):
    with refused(message):
        read(text, encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("name", ["\u5377\u79ef_1", "\u6b65\u957f", "caf\u00e9", "\u00b15"])
def test_encodings(read, name, encoding):
    assert read(TEXT.replace("strided", name), encoding)[3].name == name


def test_a_header_cell_may_hold_a_comma(read):
    rows = read('"Remark, free text",' + HEADER + "".join(f"x,{line}" for line in LINES))
    assert [(row.name, row.fault) for row in rows] == [(row.name, "") for row in read(TEXT)]
