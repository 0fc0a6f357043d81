import pickle

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest

import netrecover as nr

TRIPS = {(900, 5): 1.5, (5, 17): 2.0, (17, 17): 4.0}


def flows(table):
    return {(o, d): flow for o, d, flow in table.itertuples(index=False) if flow}


@pytest.mark.parametrize("square", [False, True])
@pytest.mark.parametrize("ending", ["csv", "csv.gz", "xlsx", "parquet", "omx"])
@pytest.mark.parametrize("trips", [TRIPS, {("007", "Süd"): 1.0, ("=x", "7"): 2.0}])
def test_demand_reads_back_with_its_zone_ids(tmp_path, trips, ending, square):
    nr.write_demand(trips, path := tmp_path / f"trips.{ending}", square)
    assert flows(nr.read_demand(path)) == trips


def test_a_square_table_goes_to_omx_as_it_is(tmp_path):
    square = pd.DataFrame([[0, 1.0], [2, 0]], index=[30, 4], columns=[30, 4])
    for table in (square, square.rename_axis("origin")):
        nr.write_table(table, tmp_path / "trips.omx")
        assert flows(nr.read_demand(tmp_path / "trips.omx")) == {(30, 4): 1, (4, 30): 2}


def test_the_reference_library_reads_our_omx(tmp_path):
    openmatrix = pytest.importorskip("openmatrix")
    nr.write_demand(TRIPS, tmp_path / "trips.omx")
    with openmatrix.open_file(str(tmp_path / "trips.omx")) as file:
        place = file.mapping("zone")
        assert tuple(file.shape()) == (3, 3) and list(place) == [5, 17, 900]
        assert file["flow"][place[900], place[5]] == 1.5


def test_omx_choices(tmp_path):
    with h5py.File(path := tmp_path / "trips.omx", "w") as file:
        file["data/car"], file["data/bus"] = np.eye(2), [[0, 3], [-1, 0]]
        file["data/bus"].attrs["NA"] = -1
        file["lookup/id"], file["lookup/district"] = [8, 9], [1, 1]
        file["lookup/name"] = [b"east", b"west"]
    with pytest.raises(nr.InputError, match="needs a choice of matrix; it has bus, car"):
        nr.read_demand(path)
    assert flows(nr.read_demand(f"{path}:bus")) == {(8, 9): 3}
    assert flows(nr.read_demand(path, "bus", "name")) == {("east", "west"): 3}


def test_omx_passes_the_checks_of_its_specification(tmp_path):
    validator = pytest.importorskip("openmatrix.validator")
    nr.write_demand(TRIPS, tmp_path / "trips.omx")
    with validator.open_file(str(tmp_path / "trips.omx")) as file:
        for number in (1, 2, 3, 4, 5, 6, 7, 9, 10, 11):  # 8 and 12 are of optional attributes
            assert getattr(validator, f"check{number}")(file)[0]


@pytest.mark.parametrize("columns", [[7, 5], [7, 5, 6]])
def test_omx_rows_and_columns_may_have_their_own_lookups(tmp_path, columns):
    with h5py.File(path := tmp_path / "trips.omx", "w") as file:
        file["data/car"] = np.eye(2, len(columns)) * [[3], [4]]
        file["lookup/from"], file["lookup/to"] = [5, 7], columns
        file["lookup/from"].attrs["DIM"], file["lookup/to"].attrs["DIM"] = 0, 1
    assert flows(nr.read_demand(path)) == {(5, 7): 3, (7, 5): 4}
    assert flows(nr.read_demand(path, lookup="from")) == {(5, 7): 3, (7, 5): 4}


def test_each_column_of_numbers_becomes_an_omx_matrix(tmp_path):
    table = pd.DataFrame({"origin": [1], "destination": [2], "flow": [5.0], "upper": [8.0]})
    nr.write_table(table, path := tmp_path / "trips.omx")
    assert [flows(nr.read_demand(path, name)) for name in ("flow", "upper")] == [
        {(1, 2): 5},
        {(1, 2): 8},
    ]


def test_a_square_header_may_be_in_another_letter_case(save):
    assert flows(nr.read_demand(save("ZONE,AYR,ELY\nAyr,0,1\nEly,2,0\n"))) == {
        ("Ayr", "Ely"): 1,
        ("Ely", "Ayr"): 2,
    }
    assert flows(nr.read_demand(save(",a,A\nA,1,0\na,0,2\n"))) == {("A", "a"): 1, ("a", "A"): 2}


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


def test_a_spreadsheets_errors_are_named(tmp_path):
    path, counts = tmp_path / "book.xlsx", [["link", "count"], ["a", 5]]
    with pytest.raises(nr.InputError, match="line 3: column 'count' has '#DIV/0!'"):
        nr.read_counts(workbook(path, [*counts, ["b", "#DIV/0!"]]))
    assert nr.read_counts(workbook(path, [*counts, ["b", "#N/A"]]))["link"].tolist() == ["a"]
    with pytest.raises(nr.InputError, match="line 3: a cell has the error #N/A"):
        nr.read_demand(workbook(path, [["zone", 1, 2], [1, 0, 5], [2, "#N/A", 0]]))


def test_day_numbers_are_dates_only_under_a_heading_that_says_so(save):
    text = "Date,north\n45292.3333333,1\n45293,2\n"
    times = nr.read_counts(save(text))["time"].tolist()
    assert times == [pd.Timestamp("2024-01-01 08:00"), pd.Timestamp("2024-01-02")]
    assert nr.read_counts(save(text.replace("Date", "time")))["time"].iloc[1] == 45293
    apart = nr.read_counts(save("date,time,north\n45292,8:00,1\n45293,0:00,2\n"))
    assert apart["time"].tolist() == times


def test_numbered_hours_beside_a_date_keep_their_order(save):
    times = nr.read_counts(save("date,hour,north\n2024-03-01,9,1\n2024-03-01,10,2\n"))["time"]
    assert times.tolist() == list(pd.date_range("2024-03-01 09:00", periods=2, freq="h"))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_omx_runs_no_code_and_reads_no_other_file(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["x"] = np.ones((2, 2))
    with h5py.File(path := tmp_path / "trips.omx", "w") as file:
        file["data/car"] = np.eye(2)
        file["data/outside"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "x")
        for node in (file, file["data/car"]):
            node.attrs["TITLE"] = np.bytes_(pickle.dumps(Trap(tmp_path / "ran"), protocol=0))
    assert flows(nr.read_demand(path)) == {(1, 1): 1, (2, 2): 1}
    assert not (tmp_path / "ran").exists()


def test_tntp_trips(save):
    text = (
        "<NUMBER OF ZONES> 3\n<END OF METADATA>\n~ a: note\nOrigin 1\nOrigin\t2\n 1 : 5; 3:1e1;\n"
    )
    assert flows(nr.read_demand(save(text, "t.tntp"))) == {(2, 1): 5, (2, 3): 10}
    for fault in ("2 : lots;", "2 : -1;", "1 : 4;", "2 7;"):
        with pytest.raises(nr.InputError, match="line 7"):
            nr.read_demand(save(text + fault, "t.tntp"))


@pytest.mark.parametrize(
    "text", ["1,2,30\n2,1,40\n", "i,j,n\n1,2,30\n2,1,40\n1,3,5\n", "from,to\n1,2\n"]
)
def test_a_long_table_with_a_poor_header_is_not_taken_for_a_square_one(save, text):
    with pytest.raises(nr.InputError, match="needs the columns"):
        nr.read_demand(save(text))


def test_counts_of_several_kinds_in_one_file(save):
    table = nr.read_counts(save("From,To,origin,Volume\n1,2,,0\n2,1,,\n,,1,50\n"))
    assert table.index.tolist() == [2, 4] and table["count"].tolist() == [0, 50]
    assert table["source"].tolist() == [1, None] and table["origin"].tolist() == [None, 1]


def test_a_negative_count_is_refused_with_its_line(save):
    with pytest.raises(nr.InputError, match=r"table\.csv, line 3: the count"):
        nr.read_counts(save("link,count\na,1\nb,-1\n"))


def test_zero_as_not_counted(save):
    text = "link_id,{}\n1,0\n2,0\n3,70\n"
    assert len(nr.read_counts(save(text.format("count")))) == 3
    assert len(nr.read_counts(save(text.format("count")), zero_is_missing=True)) == 1
    assert len(nr.read_counts(save(text.format("AAWDT")))) == 1
    assert len(nr.read_counts(save(text.format("AAWDT")), zero_is_missing=False)) == 3


def test_path4gmns_measurements(save):
    header = "measurement_type,o_zone_id,d_zone_id,from_node_id,to_node_id,count,upper_bound_flag\n"
    rows = "link,0,0,1,2,10,false\nproduction,7,0,0,0,20,false\nattraction,0,7,,,30,true\n"
    table = nr.read_counts(save(header + rows, "town/measurement.csv").parent)
    assert [row.dropna().to_dict() for _, row in table.iterrows()] == [
        {"source": 1, "target": 2, "count": 10},
        {"origin": 7, "count": 20},
        {"destination": 7, "upper": 30},
    ]


@pytest.mark.parametrize(
    "text",
    [
        "time,a,b\n2024-01-31 08:00,1,\n2024-01-31 09:00,3,4\n",
        ",a,b\n2024-01-31 08:00,1,NA\n2024-01-31 09:00,3,4\n",
        "Date;Time;a;b;note\n31.01.2024;8:00;1;-;wet\n31.01.2024;9:00;3;4;\nTotal;;4;4;\n",
    ],
)
def test_a_wide_series(save, text):
    table = nr.read_counts(save(text))
    assert list(table) == ["time", "a", "b"]
    assert table["time"].tolist() == list(pd.date_range("2024-01-31 08:00", periods=2, freq="h"))
    np.testing.assert_array_equal(table[["a", "b"]], [[1, np.nan], [3, 4]])


def test_public_trips_add_up_to_their_stated_totals(shared):
    for path in sorted(shared.glob("data/tntp/*/*_trips.tntp")):
        stated = float(path.read_text().split("<TOTAL OD FLOW>")[1].split()[0])
        assert nr.read_demand(path)["flow"].sum() == pytest.approx(stated, rel=1e-6)


def test_public_counts(shared):
    assert len(nr.read_counts(shared / "data/gmns/roanoke/links_vol.csv")) == 504
    assert list(nr.read_counts(shared / "data/gmns/chicago_sketch")) == [
        "source",
        "target",
        "count",
    ]
    assert nr.read_counts(shared / "data/series/abilene/loads.csv.gz").shape == (2016, 55)
    assert len(nr.read_counts(next(shared.glob("data/tntp/chicago-regional/*_flow.tntp")))) == 39018
    assert nr.read_demand(shared / "data/omx/example.omx", "IVT")["origin"].nunique() == 485


@pytest.mark.parametrize(
    ("content", "name", "kind"),
    [
        (
            "$V;D3\n* From To\n0.00 1.00\n* Factor\n1.00\n* Zones\n2\n1 2\n0 5\n7 0\n",
            "a.mtx",
            "Visum",
        ),
        ("$OR;D2\n* From To\n0 1\n1.0\n1 2 5\n", "a.fma", "Visum"),
        ("c Emme\nt matrices\na matrix=mf01 cars 0\n 1 2: 5 3: 7\n", "a.txt", "Emme"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 5\n", "a.mtx", "Matrix Market"),
        (b"\0\1\x81\x8d" * 9, "a.mat", "Cube"),
        ("I,J,AUTO,TRUCK\n1,2,10,1\n3,1,5,3\n", "a.csv", "origin, destination, flow"),
        ("Von,Nach,Pkw,Lkw\n1,2,10,1\n1,3,5,3\n", "a.csv", "origin, destination, flow"),
    ],
)
def test_a_matrix_export_that_is_not_read_is_refused_as_what_it_is(save, content, name, kind):
    with pytest.raises(nr.InputError, match=kind):
        nr.read_demand(save(content, name))


def test_a_long_export_is_read_once_its_columns_are_named(save):
    path = save("I,J,AUTO,TRUCK\n1,2,10,1\n")
    table = nr.read_demand(path, columns={"origin": "I", "destination": "J"})
    assert table.to_numpy().tolist() == [[1, 2, 10, "AUTO"], [1, 2, 1, "TRUCK"]]


@pytest.mark.parametrize(
    ("lookups", "zones"),
    [
        ({"taz": [b"10", b"20"], "population": [500, 1200]}, [10, 20]),
        ({"employment": [5, 7], "ZoneNumber": [20, 10]}, [20, 10]),
        ({"stops": [3, 8], "parking": [9, 4]}, [3, 8]),
        ({"population": [500, 1200]}, [1, 2]),
        ({"parking": [9, 4]}, None),
        ({"taz": [1, 2], "maz": [5, 6]}, None),
    ],
)
def test_the_omx_lookup_that_holds_ids(tmp_path, lookups, zones):
    with h5py.File(path := tmp_path / "trips.omx", "w") as file:
        file["data/car"] = np.ones((2, 2))
        file.update({f"lookup/{name}": values for name, values in lookups.items()})
    if zones is None:
        with pytest.raises(nr.InputError, match="needs a choice of lookup"):
            nr.read_demand(path)
    else:
        assert nr.read_demand(path)["origin"].unique().tolist() == zones


def test_a_named_lookup_must_fit_and_na_is_in_the_matrixs_precision(tmp_path):
    with h5py.File(path := tmp_path / "trips.omx", "w") as file:
        file["data/car"] = np.array([[1e20, 2], [1e20, 1e20]], "float32")
        file["data/car"].attrs["NA"], file["lookup/short"] = 1e20, [1, 2, 3]
    assert flows(nr.read_demand(path)) == {(1, 2): 2}
    with pytest.raises(nr.InputError, match="'short' does not have an id for each zone"):
        nr.read_demand(path, lookup="short")


def test_omx_by_class(tmp_path):
    trips = pd.DataFrame(
        {"origin": 1, "destination": 2, "flow": [9.0, 1.0], "class": ["car", "hgv"]}
    )
    nr.write_demand(trips, path := tmp_path / "trips.omx")
    assert flows(nr.read_demand(path, "hgv")) == {(1, 2): 1}
    tables = [nr.read_demand(path)]
    with h5py.File(path, "a") as file:  # as another program would write it
        for matrix in file["data"].values():
            matrix.attrs.clear()
    tables += [nr.read_demand(f"{path}:car,hgv"), nr.read_demand(path, classes=["car", "hgv"])]
    for table in tables:
        assert table.query("flow > 0").to_dict("list") == trips.to_dict("list")


def test_counters_become_loads_on_request(save):
    polls = "".join(f"2024-01-01 00:{5 * i:02},xe-0,{1000 + 300 * i}\n" for i in range(4))
    path = save("timestamp,ifName,ifHCOutOctets\n" + polls)
    loads = nr.read_counts(path, cumulative=True, every="5min", interfaces={"xe-0": "a->b"})
    assert loads.set_index("time").to_numpy().ravel().tolist() == [300] * 3
    assert nr.read_counts(path)["count"].tolist() == [1000, 1300, 1600, 1900]
