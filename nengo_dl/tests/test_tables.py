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


def test_a_label_stays_text_in_html_and_in_a_terminal():
    label = "<b>&\n\x1b[2J"
    table = Table(label, [label], [[label]], [label])
    assert table._repr_html_().count(r"&lt;b&gt;&amp;\n\x1b[2J") == 4
    assert "\x1b" not in str(table) and len(str(table).splitlines()) == 5
    assert table.column(label) == [label]


def test_a_row_of_the_wrong_length_is_refused():
    with pytest.raises(ValueError, match="a value for each"):
        Table("", ["a", "b"], [[1]])
