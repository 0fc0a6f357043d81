import pytest

from netrecover.formats.linear import read_problem

MATRIX = "row,a,b\nfirst,1,0\nsecond,0,1\n"


@pytest.mark.parametrize(
    "text", ["row,y\nfirst,3\nsecond,4\nTotal,7\n", "row,y,sd\nfirst,3,1\nsecond,4,1\nTotal,7,\n"]
)
def test_a_total_is_a_measurement_only_if_the_matrix_has_its_row(save, text):
    measurements = save(text, "y.csv")
    without = read_problem(save(MATRIX), measurements, None)
    assert without["y"].to_dict() == {"first": 3, "second": 4}
    with_total = read_problem(save(MATRIX + "Total,1,1\n"), measurements, None)
    assert with_total["y"].to_dict() == {"first": 3, "second": 4, "Total": 7}
