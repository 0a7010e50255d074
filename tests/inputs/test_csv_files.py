from pathlib import Path

import pytest

from nnbounds import InputError
from nnbounds.inputs.csv_files import parse_csv


def read(text, width=1):
    saved = parse_csv(Path("x.csv"), text, width)
    return [[float(cell) for cell in record[0].texts] for record in saved.records], saved.notes


@pytest.mark.parametrize("header", [",x", ",0", '"",x'])
def test_a_pandas_series_is_row_numbers_and_values(header):
    assert read(f"{header}\n0,41\n1,300\n2,17\n")[0] == [[41], [300], [17]]


@pytest.mark.parametrize("text", ["id,x\n7,41\n3,30\n", "0,41\n1,30\n2,17\n", "1,41\n2,30\n3,17\n"])
def test_two_cells_or_a_decimal_comma_is_not_guessed(text):
    with pytest.raises(InputError, match="two cells, or one number"):
        read(text)


@pytest.mark.parametrize("header", ["", "x\n"])
def test_a_column_with_decimal_commas_is_read(header):
    assert read(f"{header}0,41\n5,5\n2,17\n")[0] == [[0.41], [5.5], [2.17]]


@pytest.mark.parametrize(("text", "width"), [("0,1\n3,41\n17,5\n", 2), ("0\n3\n17\n", 1)])
def test_a_first_row_that_may_be_pandas_header_gets_a_note(text, width):
    (note,) = read(text, width)[1]
    assert "line 1 was taken as data" in note
