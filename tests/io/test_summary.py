"""The summary decides by a record's fields, and never by its wording."""

import ascendjax as aj
from ascendjax.io.reports.summary import summary_lines


def failed(name, **fields):
    return aj.CaseRecord(name=name, line=1, status="failed", message="wrong", **fields)


def test_each_unusable_output_gets_a_line_and_one_case_stands_for_a_cause():
    cases = [failed("a"), failed("b")]
    cases += [failed(name, causes={"k_missing": "K."}, first_wrong=[[0]]) for name in "cd"]
    assert summary_lines(cases, {"failed": 4}, most=5) == [
        "2 with no usable output",
        "  failed a: wrong",
        "  failed b: wrong",
        "2 with k_missing",
        "  failed c: wrong",
        "    Likely cause: K.",
        "  also d",
        "4 failed",
    ]


def test_an_explanation_is_shown_whole_whether_or_not_it_starts_with_the_message():
    with_message = summary_lines([failed("a", explanation=["wrong", "why"])], {})
    without = summary_lines([failed("a", explanation=["why"])], {})
    assert with_message == without
    assert "    why" in without


def test_groups_that_share_a_trait_are_one_story_and_a_place_is_no_cause():
    def wrong(name, code, **fields):
        return failed(name, causes={code: "Text."}, first_wrong=[[0]], **fields)

    cases = [aj.CaseRecord(name=f"p{i}", line=1, status="passed") for i in range(30)]
    cases += [wrong(f"a{i}", "k_missing", traits=["groups"]) for i in range(4)]
    cases += [wrong(f"b{i}", "scaled", paths=["n_tiles"]) for i in range(3)]
    cases += [wrong("c", "one_tile", traits=["groups"])]
    lines = [line for line in summary_lines(cases, {}, most=5) if not line.startswith("    ")]
    assert lines[:5] == [
        "5 failed, and all have groups, and no passing case does:",
        "  4 with k_missing",
        "  1 with no cause found",
        "3 failed, and all have the tiling path n_tiles, and no passing case does:",
        "  3 with scaled",
    ]
