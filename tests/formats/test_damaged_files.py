"""Whatever a file holds, a reader answers or raises InputError, and takes little memory."""

import contextlib
import gzip
import tracemalloc
import zipfile

import h5py
import networkx as nx
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import netrecover as nr
from netrecover.formats.tables import read_matrix, read_vector
from netrecover.limits import LIMITS

TABLE_READERS = [nr.read_table, read_matrix, read_vector, nr.read_counts, nr.read_demand]
TABLE_READERS += [nr.read_network, nr.read_routing]
SAMPLES = {
    "counts.csv": "time,from,to,count,sd,two_way\n1/13/2024,1,2,3.5,1,yes\n1/14/2024,2,a,4,,no\n",
    "square.csv": "zone;1;2;Total\n1;0;1,5;1,5\n2;3;0;3\nTotal;3;1,5;4,5\n",
    "wide.csv": "date,time,a->b,b->a\n2024-01-01,8:00,1,2\n2024-01-01,9:00,3,\n",
    "routing.csv": "link,origin,destination,share\nx,a,b,1\ny,a,b,0.5\n",
    "link.csv": "link_id,from_node_id,to_node_id,directed,length,free_speed,capacity,allowed_uses\n"
    "1,1,2,0,1,60,900,c\n2,2,3,1,2,50,0,\n",
    "node.csv": "node_id,x_coord,y_coord,zone_id,is_centroid\n1,0,0,7,1\n2,1,0,7,1\n3,1,1,,0\n",
    "net.tntp": "<NUMBER OF ZONES> 1\n<FIRST THRU NODE> 2\n~ note\n"
    "1\t2\t9\t1\t1\t.1\t4;\n2 1 9 1 1 .1 4\n",
    "trips.tntp": "<NUMBER OF ZONES> 2\nOrigin 1\n2 : 5.0; 1 : 0;\nOrigin 2\n1 : 3;\n",
    "net.gml": 'graph [ node [ id 0 label "a" x 1 zone 1 ] node [ id 1 ] '
    "edge [ source 0 target 1 weight 2 ] ]",
    "net.graphml": "".join(nx.generate_graphml(nx.Graph([(1, 2, {"weight": 1.5})]))),
}
SCRAPS = [*",;\t\n\r \"'.:-<>~[]0\0é²{", "", "1e999", "9" * 30, "nan", "inf", "->", "Total", "True"]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.sampled_from([0, 0, 1, 3, 12, 999]), st.sampled_from(SCRAPS)),
    min_size=1,
    max_size=4,
)


@pytest.mark.parametrize("name", SAMPLES)
@given(edits=EDITS)
def test_damaged_text(tmp_path_factory, name, edits):
    folder, text = tmp_path_factory.mktemp("damaged"), SAMPLES[name]
    for share, length, scrap in edits:
        start = int(share * len(text))
        text = text[:start] + scrap + text[start + length :]
    for file in ("link.csv", "node.csv"):
        (folder / file).write_text(SAMPLES[file])
    (folder / name).write_bytes(text.encode())
    for read in TABLE_READERS if name.endswith("csv") else TABLE_READERS[3:6]:
        with contextlib.suppress(nr.InputError):
            read(folder if name == "node.csv" and read is nr.read_network else folder / name)


@pytest.mark.parametrize("ending", ["csv.gz", "xlsx", "parquet", "omx", "dta"])
@given(share=st.floats(0, 1), noise=st.binary(max_size=3))
def test_files_cut_short(tmp_path_factory, ending, share, noise):
    path = tmp_path_factory.mktemp("cut") / f"trips.{ending}"
    nr.write_demand({(1, 2): 3}, whole := path.with_suffix(".csv") if ending == "dta" else path)
    path.write_bytes(whole.read_bytes()[: int(share * whole.stat().st_size)] + noise)
    with contextlib.suppress(nr.InputError):
        nr.read_demand(path)


def assert_refused_early(read, path, message):
    with contextlib.suppress(nr.InputError):
        read(path)  # Imports take memory too.
    tracemalloc.start()
    try:
        with pytest.raises(nr.InputError, match=message):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "read"), [("net.tntp", nr.read_network), ("trips.tntp", nr.read_demand)]
)
def test_a_header_that_claims_a_billion_zones(save, name, read):
    text = "<NUMBER OF ZONES> 1000000000\n" + SAMPLES[name].partition("\n")[2]
    assert_refused_early(read, save(text, name), "1,000,000,000 zones; the limit is")


def test_an_omx_matrix_of_a_million_zones(tmp_path):
    with h5py.File(tmp_path / "trips.omx", "w") as file:
        file.create_dataset("data/car", (10**6, 10**6), float, chunks=(10, 10))
    assert_refused_early(nr.read_demand, tmp_path / "trips.omx", "1,000,000 zones")


def test_files_that_unpack_past_the_limit(save, tmp_path, monkeypatch):
    monkeypatch.setitem(LIMITS, "bytes", 30_000_000)
    monkeypatch.setattr("netrecover.formats.files._TRUSTED_BYTES", 1000)
    packed = save(gzip.compress(bytes(1_000_000)) * 40, "zeros.csv.gz")
    assert_refused_early(nr.read_table, packed, "unpacked")
    with zipfile.ZipFile(
        tmp_path / "zeros.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as book:
        book.writestr("xl/sharedStrings.xml", bytes(40_000_000))
    assert_refused_early(nr.read_table, tmp_path / "zeros.xlsx", "unpacked")


def test_a_workbook_with_one_far_cell(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "link", 1
    book.save(tmp_path / "far.xlsx")
    assert_refused_early(nr.read_table, tmp_path / "far.xlsx", "17,179,869,184 table cells")


def test_a_wide_header_over_many_empty_lines(save):
    text = ",".join(f"c{i}" for i in range(1000)) + "\n" * 500_000
    assert_refused_early(nr.read_table, save(text), "table cells")


def test_xml_entities_are_refused(save):
    text = '<!DOCTYPE g [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;">]>' + SAMPLES["net.graphml"]
    assert_refused_early(nr.read_network, save(text, "net.graphml", "utf-16"), "XML entities")
