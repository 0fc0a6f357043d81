import gzip
import sys
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

import netrecover as nr
from netrecover.formats.tables import read_matrix, read_vector

CLEAN = "link,count\n007,1234.5\nNA,12\nSüd,0\n"
SEMICOLONS = "link;count\n007;1234,5\nNA;12\nSüd;0\n"
VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace("1234", "1\u202f234"),
    "thousands apostrophes": CLEAN.replace("1234", "1'234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "cp1252": SEMICOLONS.encode("cp1252"),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Counts, May 2024; draft\n\n" + CLEAN,
    "details": "Exported:,2024-05-01\nBy:,the city\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "units": CLEAN.replace("count\n", "count\n,(veh/h)\n"),
    "empty rows": CLEAN.replace("\n", "\n\n , \n"),
    "padding": CLEAN.replace(",", " ,  ").replace("\n", " \n"),
    "quotes": '"link","count"\n"007","1234.5"\n"NA","12"\n"Süd","0"',
    "closing separators": CLEAN.replace("\n", ",\n"),
    "total": CLEAN + "Total,1246.5\n",
    "footnote": CLEAN + "\nSource: the city\n",
    "decomposed accent": CLEAN.replace("ü", "u\u0308"),
}


def counts(path, **options):
    table = nr.read_table(path, ["link", "count"], ids=["link"], numbers=["count"], **options)
    return dict(zip(table["link"], table["count"], strict=True))


@pytest.mark.parametrize("name", VARIANTS)
def test_files_as_people_save_them(save, name):
    path = save(VARIANTS[name])
    assert counts(path) == {"007": 1234.5, "NA": 12, "Süd": 0}
    unaided = nr.read_table(path)
    assert unaided.to_dict("list") == {"link": ["007", "NA", "Süd"], "count": [1234.5, 12, 0]}


@pytest.mark.parametrize("label", ["é", "Ørsted €", "\x1b[1mZürich", "Łódź", "東京"])
def test_utf8_is_never_taken_for_another_encoding(save, label):
    assert counts(save(f"link,count\n{label},1\n")) == {label: 1}


def test_letter_case_order_and_extra_columns_do_not_matter(save):
    assert counts(save("Note, COUNT ,Link\na;b,3,x\nc;d,4,y\n")) == {"x": 3, "y": 4}


def test_an_exact_spelling_is_preferred(save):
    table = nr.read_table(save("X,x\n1,2\n"), ["x"])
    assert table.to_dict("list") == {"X": [1], "x": [2]}


def test_the_index_is_the_line_in_the_file(save):
    table = nr.read_table(save('Title\n\nlink,count\na,1\n\n"b\nc",2\nd,3\n'), ["link"])
    assert table.index.tolist() == [4, 6, 8]


@pytest.mark.parametrize(
    ("cells", "ids"),
    [
        (["1", "-2"], [1, -2]),
        (["1.0", "2.0"], [1, 2]),
        (["1.000e+00", "1.200e+01"], [1, 12]),
        (["7", "007"], ["7", "007"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1", "1e3"], ["1", "1e3"]),
        (["1", "9007199254740993"], [1, 9007199254740993]),
        (["1", "123456789012345678901"], ["1", "123456789012345678901"]),
        ([*map(str, range(1, 400)), "007"], [*map(str, range(1, 400)), "007"]),
        ([*map(str, range(1, 400)), "1.50"], [*map(str, range(1, 400)), "1.50"]),
    ],
)
def test_ids_are_integers_only_if_all_are_plain(save, cells, ids):
    found = list(counts(save("link,count\n" + "".join(f"{cell},1\n" for cell in cells))))
    assert found == ids and type(found[0]) is type(ids[0])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("link;count\na;1,234\nb;2,5\n", 1.234),
        ("link;count\na;1,234\nb;2.5\n", 1234),
        ("link;count\na;1.234\nb;1.000.000\n", 1234),
        ("link;count\na;1,234\nb;0,125\n", 1.234),
        ("link;count;sd\na;1.234;0,5\n", 1234),
        ("link;count;x\na;1,5;52.5170\n", 1.5),
        ("link,count\na,1.234\n", 1.234),
        ('link,count\na,"12,300"\nb,850\n', 12300),
        ('link,count\na,"1,23,456"\n', 123456),
        ("link;count\na;1.234\n" + "b;1\n" * 500 + "c;2,5\n", 1234),
    ],
)
def test_the_rest_of_the_file_settles_a_mark(save, text, expected):
    assert counts(save(text))["a"] == expected


@pytest.mark.parametrize("text", ["link;count\nb;5\na;1,234\n", 'link,count\nb,5\na,"1,234"\n'])
def test_an_ambiguous_number_is_refused_until_settled(save, text):
    with pytest.raises(nr.InputError, match=r"line 3: .*'1,234'.* Write 1,234.0 .* or 1,2340"):
        counts(save(text))
    assert counts(save(text), decimal=",")["a"] == 1.234
    assert counts(save(text), decimal=".")["a"] == 1234
    assert counts(save(text.replace("1,234", "1,234.0")))["a"] == 1234
    assert counts(save(text.replace("1,234", "1,2340")))["a"] == 1.234


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("link,count\na,1\nb,about 5\n", "line 3: column 'count' has 'about 5'"),
        ("link,count\na,#DIV/0!\n", "line 2"),
        ("link,count\na,true\n", "line 2"),
        ("link;count\na;1.5\nb;2,5\n", "line 3: .* decimal mark"),
        ("link,count\na,1,234\nb,2\n", "line 2: the row has more cells"),
        ("link,count\n" + "a,1\n" * 300 + "b,1,234\n", "line 302: the row has more cells"),
        ('link,count\na,1\n"b,2\nc,3\n', "line 3: a quotation mark"),
        ('link,count\n"a,1\nb,2\n"c,3\n', "line 2: a quotation mark"),
        ("link,count,Count ,count\na,1,2,3\n", "several columns"),
        ("road,count\na,1\n", "needs the columns link; its header has 'road', 'count'"),
        ("link,count\n", "no rows"),
        ("\n\n", "empty"),
        (CLEAN.encode("utf-16-le"), "without a byte-order mark"),
        (b"\x1f\x8b\x08 broken", "cannot be read"),
    ],
)
def test_faults_are_named(save, text, message):
    with pytest.raises(nr.InputError, match=message):
        counts(save(text))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(nr.InputError, match=r"absent\.csv cannot be read: No such file"):
        nr.read_table(tmp_path / "absent.csv")


def test_a_link_called_total_is_kept_unless_it_is_the_sum(save):
    assert counts(save("link,count\na,1\nb,2\ntotal,9\n"))["total"] == 9


def times(save, cells, **options):
    text = "time;n\n" + "".join(f"{cell};1\n" for cell in cells)
    return nr.read_table(save(text), times=["time"], **options)["time"].tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-02-01 08:00", "2024-02-13T20:30:00"],
        ["01/02/2024 08:00", "13/02/2024 20:30"],
        ["2/1/24 8:00 AM", "2/13/24 8:30 PM"],
        ["01.02.2024 08:00", "13.02.2024 20:30"],
        ["2024/02/01 08:00", "2024/02/13 20:30"],
        ["1 Feb 2024 08:00", "13 Feb 2024 20:30"],
        ["February 1, 2024 8:00 am", "February 13, 2024 8:30 pm"],
    ],
)
def test_spellings_of_dates(save, cells):
    assert times(save, cells) == list(pd.to_datetime(["2024-02-01 08:00", "2024-02-13 20:30"]))


def test_ambiguous_or_broken_dates_are_refused(save):
    with pytest.raises(nr.InputError, match=r"line 3: the time '01/02/2024' may have the day"):
        times(save, ["01/01/2024", "01/02/2024"])
    assert times(save, ["01/02/2024"], dayfirst=True) == [pd.Timestamp("2024-02-01")]
    with pytest.raises(nr.InputError, match=r"line 3: .* another order"):
        times(save, ["13/01/2024", "01/13/2024"])
    with pytest.raises(nr.InputError, match=r"line 3: the time '2024-02-30' is not a date"):
        times(save, ["2024-02-28", "2024-02-30"])


def test_times_that_are_not_dates(save):
    assert times(save, ["0", "5"]) == [0, 5]
    assert times(save, ["0,5", "1"]) == [0.5, 1]
    assert times(save, ["9:15", "1:00 PM"]) == ["09:15", "13:00"]
    assert times(save, ["True", "False"]) == ["True", "False"]
    assert times(save, ["AM", "PM"]) == ["AM", "PM"]


def test_a_change_of_clocks_keeps_times_apart(save):
    before, after = times(save, ["2024-10-27T02:30+02:00", "2024-10-27T02:30+01:00"])
    assert after - before == pd.Timedelta(hours=1)


def test_inferred_types(save):
    table = nr.read_table(save("y;n;ok;land\n1,5;1;TRUE;NA\n\nNA;2;FALSE;DE\n"))
    assert [dtype.kind for dtype in table.dtypes] == ["f", "i", "b", "O"]
    assert np.isnan(table["y"].iloc[1]) and table["land"].tolist() == ["NA", "DE"]


def test_a_stray_word_among_numbers_matters_only_in_a_needed_column(save):
    path = save("y,x\n1,1\n2,2\n3,oops\n")
    assert nr.read_table(path, ["y"])["x"].tolist() == ["1", "2", "oops"]
    with pytest.raises(nr.InputError, match="line 4: column 'x' has 'oops'"):
        nr.read_table(path, ["y", "x"])
    assert list(nr.read_table(path, wanted=["Y", "absent"])) == ["Y", "x"]


def test_a_workbook_with_a_cover_and_a_table_off_the_corner(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About these counts"])
    for name, first in (("AM", 1234.5), ("PM", 99)):
        sheet = book.create_sheet(name)
        for row in (["Counts"], [], [None, "Link", "Count"], [None, "007", first], [None, 8, "12"]):
            sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    assert counts(path) == {"007": 1234.5, "8": 12}
    assert nr.read_table(path).index.tolist() == [4, 5]
    assert counts(path, sheet="PM")["007"] == counts(f"{path}:PM")["007"] == 99
    with pytest.raises(nr.InputError, match="no sheet 'night'; it has Sheet, AM, PM"):
        counts(path, sheet="night")


def test_parquet_and_stata(tmp_path):
    frame = pd.DataFrame({"Link": ["007", "NA"], "count": [1.234, 2]})
    frame.assign(nested=[[1], [2, 3]]).set_index("Link").to_parquet(tmp_path / "a.parquet")
    frame.to_stata(tmp_path / "a.dta", write_index=False)
    assert counts(tmp_path / "a.parquet") == counts(tmp_path / "a.dta") == {"007": 1.234, "NA": 2}


def test_a_missing_extra_is_named(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(nr.MissingExtraError, match="'parquet' extra"):
        nr.read_table(save(b"", "a.parquet"))


@pytest.mark.parametrize(
    "text",
    [
        ",30,10\n30,0,1.5\n10,2,\n",
        "Trips in 2024\n\nfrom/to;30;10\n30;0;1,5\n10;2;\n",
        "Trips, by car\n,30,10\n30,0,1.5\n10,2,\n",
        "Trips,,,\n,,30,10\n,30,0,1.5\n,10,2,\n",
        "zone,30,10,Total\n30,0,1.5,1.5\n10,2,,2\nTotal,2,1.5,3.5\n",
        "zone,30,10,remark\n30,0,1.5,checked\n10,2,,\n",
    ],
)
def test_a_labelled_matrix(save, text):
    matrix = read_matrix(save(text), totals=True)
    assert matrix.index.tolist() == matrix.columns.tolist() == [30, 10]
    np.testing.assert_array_equal(matrix, [[0, 1.5], [2, np.nan]])


def test_numbers_without_labels_lose_no_row(save):
    assert read_matrix(save("1 0\n0.5 2\n")).to_numpy().tolist() == [[1, 0], [0.5, 2]]
    assert read_vector(save("3\n4.5\n")).to_dict() == {0: 3, 1: 4.5}


@pytest.mark.parametrize(
    "text", ["a,3\nb,4\n", "row,y\na,3\nb,4\n", ",0\na,3\nb,4\n", "value,id\n3,a\n4,b\n"]
)
def test_a_labelled_vector(save, text):
    assert read_vector(save(text)).to_dict() == {"a": 3, "b": 4}


def test_one_column_with_decimal_commas(save):
    assert read_vector(save("y\n1,5\n2,5\n")).tolist() == [1.5, 2.5]


def test_a_vector_loses_its_total_on_request(save):
    path = save("Zones,Trips\nzone,total\na,3\nb,4\nTotal,7\n")
    assert read_vector(path, totals=True).to_dict() == {"a": 3, "b": 4}
    assert read_vector(path)["Total"] == 7


@pytest.mark.parametrize(
    "text",
    [
        "# y x\n1 2\n3 4\n",
        "#y x\n1\t2\n3\t4\n",
        "# y,x\n1,2\n3,4\n",
        "# y, x\n1 2\n3 4\n",
        "# y x\n1,2\n3,4\n",
        "# made by a long script\n#\n# y x\n1.0e+00 2.0e+00\n3.0e+00 4.0e+00\n",
        "# y x\n# saved on a Monday\n1 2\n3 4\n# the end\n",
        "# two words\ny x\n1 2\n3 4\n",
    ],
)
def test_a_header_behind_a_hash_lines_up_with_its_rows(save, text):
    assert nr.read_table(save(text)).to_dict("list") == {"y": [1, 3], "x": [2, 4]}


def test_numpys_header_names_every_column_of_a_matrix(save):
    assert read_matrix(save("# p q\n1 0\n0.5 2\n")).to_dict("list") == {"p": [1, 0.5], "q": [0, 2]}
    assert read_matrix(save("# p q\n7 1 0\n8 0.5 2\n")).index.tolist() == ["7", "8"]
    assert read_vector(save("# 2024\n3\n4\n")).tolist() == [3, 4]


def test_a_hash_may_head_a_column_of_row_numbers(save):
    for separator in ", ":
        assert counts(save("#,link,count\n1,a,5\n2,b,6\n".replace(",", separator))) == {
            "a": 5,
            "b": 6,
        }


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (nr.read_demand, ";1;2;3\n1;0;1,5;2\n2;5;7\n3;1;2;0\n"),
        (nr.read_counts, "time,a,b\n0,1,2\n1,3\n"),
        (nr.read_counts, "from,to,count,sd\n1,2,500,20\n2,400,20\n"),
        (nr.read_counts, "link,lanes,count,speed\na,2,500,60\nb,400,60\n"),
        (nr.read_table, "y x z\n1 2 3\n4 6\n"),
        (nr.read_network, "from,to,weight,capacity\n1,2,3,900\n2,3,900\n"),
    ],
)
def test_a_short_row_is_refused_where_a_value_may_have_moved(save, read, text):
    with pytest.raises(nr.InputError, match=r"line 3: the row has \d of the header's"):
        read(save(text))


def test_a_short_row_that_lacks_only_a_remark_is_read(save):
    assert nr.read_counts(save("link,count,note,spare\na,5,wet\nb,6\n"))["count"].tolist() == [5, 6]


def test_labels_and_decimals_leave_numbers_as_numbers(tmp_path):
    frame = pd.DataFrame({"age": np.array([30, 90], "int8")})
    frame.to_stata(tmp_path / "a.dta", write_index=False, value_labels={"age": {90: "or more"}})
    frame.map(Decimal).to_parquet(tmp_path / "a.parquet")
    for name in ("a.dta", "a.parquet"):
        ages = nr.read_table(tmp_path / name)["age"]
        assert ages.dtype.kind in "if" and ages.tolist() == [30, 90]


def test_a_column_may_be_chosen_or_left_out(save):
    table = nr.read_table(save("Pay,y,note\n1,2,x\n"), columns={"y": "pay", "ignore": "note"})
    assert table.to_dict("list") == {"y": [1]}


def test_midnight_as_the_end_of_a_day(save):
    assert times(save, ["2023-12-31 23:00", "2023-12-31 24:00"])[1] == pd.Timestamp("2024-01-01")
