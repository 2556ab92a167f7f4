import numpy as np
import pytest

from nengo_dl.tables import Table


def test_text_is_aligned_left_and_numbers_right():
    rows = [["a", 12000], ["longer", np.float32(0.123456)], ["none", None]]
    assert str(Table("Sizes", ["name", "n"], rows, ["A note."])).splitlines() == [
        "Sizes",
        "name         n",
        "------  ------",
        "a       12,000",
        "longer  0.1235",
        "none",
        "A note.",
    ]


@pytest.mark.parametrize(
    "value, text",
    [(86240.3, "86,240"), (-6186.0, "-6,186"), (4.8e-6, "4.8e-06"), (np.inf, "inf")],
)
def test_a_large_mean_is_written_like_a_count(value, text):
    assert str(Table("", ["n"], [[value]])).split()[-1] == text


def test_a_label_stays_text_in_html_and_in_a_terminal():
    label = "<b>&\n\x1b[2J"
    table = Table(label, [label], [[label]], [label])
    assert table._repr_html_().count(r"&lt;b&gt;&amp;\n\x1b[2J") == 4
    assert "\x1b" not in str(table) and len(str(table).splitlines()) == 5
    assert table.column(label) == [label]


def test_a_row_of_the_wrong_length_is_refused():
    with pytest.raises(ValueError, match="a value for each"):
        Table("", ["a", "b"], [[1]])


def test_in_jupyter_the_plan_shows_once_as_a_table_wherever_explain_is_called():
    import nbclient
    import nbformat

    cells = [
        "import nengo, nengo_dl\n"
        "with nengo.Network() as net: nengo.Probe(nengo.Ensemble(5, 1))\n"
        "sim = nengo_dl.Simulator(net, progress_bar=False)",
        "sim.explain()",
        "with sim: table = sim.explain()",
        "table",
    ]
    book = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(book, kernel_name="python3")
    for cell in book.cells[1:]:
        (output,) = cell.outputs
        assert "<table>" in output.data["text/html"]


def test_wide_characters_keep_the_columns_straight_and_markup_stays_text():
    table = Table("", ["name", "n"], [["神経", 1], ["[red]", 2]])
    assert str(table).splitlines()[-2:] == ["神経   1", "[red]  2"]
