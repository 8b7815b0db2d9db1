"""The rules give every verdict that they can, and the scorecard never judges what was not measured."""

import json

import nbformat
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

from mrfnotes import study
from mrfnotes.build import list_chapters
from mrfnotes.claims import CLAIMS, describe, judge, outcome, report_claim
from mrfnotes.resources import ROOT
from mrfnotes.scorecard import add_to_book, fill, gather, markdown

# For each figure with a rule: a value like the paper's, and one that contradicts the paper.
EXAMPLES = {
    1: {"g1": (1.0, 9), "g2": (1.1, 0.1)},
    2: {"penalty": (30, 1), "grid": (0.3, 0.95), "random": (0.01, 0.6)},
    3: {"order": (2, 0.5), "m1_gap": (1.02, 3), "m2_gap": (2.5, 1.0)},
    4: {"rank": (0.5, 2), "t2": (11.5, 30), "others": (4.5, 9)},
    5: {"sd": (0.01, 0.5)},
    6: {"gap": (0.6, 1.1), "loss": (0.8, 1.1)},
    7: {"worst": (1.0, 3), "growth": (1.6, 0.7)},
    8: {"fisp": (13 / 2.5, 1), "bssfp": (5, 0.8)},
    9: {"t1": (1.5, 0.9), "t2": (1.5, 0.5)},
    10: {"brain": (2, 25), "scalp": (40, 1)},
    11: {"network": (1.0, 2), "matching": (17 / 10, 1.0), "memory": (100, 2)},
    12: {"memory": (1, 20), "swing": (1, 8), "harm": (1.1, 4)},
    13: {"m1": (0.5, 2), "ours": (1.0, 2)},
}
# What a small network may miss for being small: error levels, overfitting, contests with a dictionary.
EXCUSED = {2: "grid random", 3: "m2_gap", 4: "t2 others", 5: "sd", 7: "worst growth", 8: "fisp bssfp"}
EXCUSED |= {10: "brain scalp", 13: "m1"}


def agreeing(number):
    return {name: [EXAMPLES[number].get(name, [7.0])[0]] * 3 for name in CLAIMS[number]["figures"]}


def test_there_are_13_claims_and_each_has_a_chapter_that_reports_it():
    assert list(CLAIMS) == list(range(1, 14))
    for claim in CLAIMS.values():
        assert "report_claim(" in list_chapters(ROOT)[claim["chapter"]].read_text(encoding="utf-8")


@pytest.mark.parametrize("number", CLAIMS)
def test_each_rule_gives_each_verdict(number):
    def verdict(profile, **changed):
        return judge(number, agreeing(number) | changed, profile)["verdict"]

    assert verdict("standard") == verdict("paper") == "reproduced"
    for name, (good, bad) in EXAMPLES[number].items():
        excused = name in EXCUSED.get(number, "").split()
        assert verdict("paper", **{name: [bad] * 3}) == "not reproduced"
        assert verdict("standard", **{name: [bad] * 3}) == ("undecided" if excused else "not reproduced")
        assert verdict("paper", **{name: [good, good, bad]}) == "undecided"


def test_a_miss_is_not_hidden_by_an_open_rule():
    assert judge(4, agreeing(4) | {"rank": [2, 2], "t2": [30, 30]}, "quick")["verdict"] == "not reproduced"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1.0], "met"),
        ([1.9], "one seed"),
        ([2.1], "one seed"),
        ([3.1], "missed"),
        ([1.9, 2.0], "met"),
        ([2.1, 2.2], "missed"),
        ([0.1, 9.0], "overlap"),
    ],
)
def test_a_close_result_needs_a_spread(values, expected):
    assert outcome({"at_least": 0.5, "at_most": 2}, values, full_size=True) == expected


@pytest.mark.parametrize("figures", [{"g1": [1]}, {"g1": [1], "g2": []}, {"g1": [1], "g2": [float("nan")]}])
def test_missing_measurements_are_refused(figures):
    with pytest.raises(ValueError, match="claim 1"):
        judge(1, figures, "quick")


def test_the_text_gives_the_median_the_range_and_the_rule():
    text = describe(judge(10, {"brain": [9, 30, 12], "scalp": [2.5, 3, 1500]}, "standard"))
    assert text.startswith("**Claim 10: undecided.**")
    assert "**12.0 Hz** (9.00 to 30.0). Rule: at most 4 Hz; open, as it is missed by networks below" in text
    assert "**3.00** (2.50 to 1,500). Rule: at least 2; met." in text


def run_chapter(path, *arguments, **keywords):
    """Write a notebook with the outputs that ``report_claim`` really makes."""
    InteractiveShell.instance()
    with capture_output() as captured:
        report_claim(*arguments, **keywords)
    InteractiveShell.clear_instance()
    outputs = [nbformat.v4.new_output("display_data", o.data, metadata=o.metadata) for o in captured.outputs]
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(outputs=outputs)]), path)


@pytest.fixture
def book(tmp_path):
    standard, quick = study.load_profile("standard"), study.load_profile("quick")
    run_chapter(tmp_path / "a.ipynb", 1, {4: {"g1": 1, "g2": 5}, 5: {"g1": 1.2, "g2": 6}}, standard)
    run_chapter(tmp_path / "b.ipynb", 5, {0: {"sd": 0.01}}, quick)
    run_chapter(tmp_path / "c.ipynb", 9, {0: {"t1": 3, "t2": 3}}, quick, as_in_paper=False)
    (tmp_path / "intro.md").write_text("before\n<!-- scorecard -->\n<!-- end of scorecard -->\nafter\n")
    return tmp_path


def test_a_partial_build_judges_only_what_ran_as_in_the_paper(book):
    add_to_book(book, book / "html")
    claims = json.loads((book / "html" / "scorecard.json").read_text())["claims"]
    assert {c["number"]: c["verdict"] for c in claims if c["verdict"]} == {
        1: "not reproduced",
        5: "reproduced",
    }
    assert (claims[8]["why"], claims[1]["why"]) == ("run with other parameters", "not run")
    assert claims[0]["seeds"] == [4, 5] and claims[0]["figures"]["g2"]["values"] == [5, 6]
    assert claims[0]["versions"]["numpy"] and claims[0]["hardware"]["cores"] >= 1
    page = (book / "intro.md").read_text(encoding="utf-8")
    assert "**1 reproduced**, **1 not reproduced**, **0 undecided**, 11 not judged" in page
    assert "For claim 1: under the `standard` profile" in page and "For claim 5: under the `quick`" in page


def test_a_chapter_that_measured_other_figures_is_not_judged(book):
    path = book / "a.ipynb"
    path.write_text(path.read_text(encoding="utf-8").replace('"g2"', '"older"'), encoding="utf-8")
    assert gather(book)[0]["verdict"] is None


def test_filling_a_page_again_replaces_the_scorecard_and_nothing_else(book):
    page = book / "intro.md"
    fill(page, markdown(gather(book), "{}.ipynb"))
    fill(page, "new")
    assert page.read_text() == "before\n<!-- scorecard -->\n\nnew\n\n<!-- end of scorecard -->\nafter\n"
    with pytest.raises(ValueError, match="needs the lines"):
        fill(book / "a.ipynb", "new")
