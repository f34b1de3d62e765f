import datetime as dt
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import xarray as xr

from eivppl.data import as_numbers, read_table
from eivppl.errors import InputError

X, Y = [1, 2, 3], [0.5, None, 2.5]
GAP = [0.5, np.nan, 2.5]

SAME_TABLE = {
    "lists": {"x": X, "y": Y},
    "range and tuple": {"x": range(1, 4), "y": tuple(GAP)},
    "small types": {"x": np.array(X, "uint8"), "y": np.array(GAP, "float16")},
    "exact types": {"x": [Fraction(v) for v in X], "y": [Decimal("0.5"), None, Decimal("2.5")]},
    "text": {"x": ["1", " 2 ", 3], "y": np.array(["0.5", "", "2.5"])},
    "masked": {"x": X, "y": np.ma.masked_equal([0.5, -999, 2.5], -999)},
    "column vectors": {"x": np.array(X)[:, None], "y": np.array(GAP, complex).real},
    "records": [{"x": 1, "y": 0.5}, {"x": 2}, {"x": 3, "y": 2.5}],
    "structured": np.array(list(zip(X, GAP, strict=True)), dtype=[("x", int), ("y", float)]),
    "pandas": pd.DataFrame({"x": X, "y": Y, "note": ["a", None, "c"]}, index=[9, 8, 7]),
    "pandas nullable": pd.DataFrame({"x": X, "y": Y}).convert_dtypes(),
    "pandas objects": pd.DataFrame({"x": pd.Categorical(X), "y": [0.5, pd.NA, 2.5]}),
    "pandas index": pd.DataFrame({"x": X, "y": Y}).set_index("x"),
    "polars": pl.DataFrame({"x": X, "y": Y}),
    "polars lazy decimal": pl.LazyFrame({"x": X, "y": Y}).cast({"y": pl.Decimal(5, 1)}),
    "arrow": pl.DataFrame({"x": X, "y": Y}).to_arrow(),
    "xarray": xr.Dataset({"y": ("x", GAP), "gain": 2.0}, {"x": X}),
    "series": {"x": pl.Series(X), "y": xr.DataArray(GAP)},
}


@pytest.mark.parametrize("kind", SAME_TABLE)
def test_python_objects(kind):
    table = read_table(SAME_TABLE[kind])
    assert table.numbers("x").tolist() == X
    assert table.numbers("y").dtype == float
    np.testing.assert_array_equal(table.numbers("y"), GAP)


def test_a_grid_is_flattened_with_its_coordinates():
    grid = xr.Dataset({"y": (("u", "x"), [[11, 12], [21, 22]])}, {"x": [1, 2], "u": [10, 20]})
    table = read_table(grid)
    np.testing.assert_array_equal(table.numbers("y"), table.numbers("u") + table.numbers("x"))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"x": X, "y": [1, 2]}, "x has 3, y has 2"),
        ({"x": X, "y": [1]}, "unequal lengths"),
        ({"x": [], "y": []}, "no rows"),
        ({"y": [1, "two", 3]}, r"row 2 \(index 1\), holds 'two'"),
        ({"y": np.ma.array(["a", "1", "b"], mask=[1, 0, 0])}, "row 3"),
        ({"y": [1, 2j]}, "not a real number"),
        ({"y": [1, 10**400]}, "too large"),
        ({"y": [1, dt.date(2024, 1, 1)]}, "not a number"),
        ({"y": np.ones((3, 2))}, "shape"),
        ({"y": np.broadcast_to(1.0, 10_000_001)}, "limit"),
        (np.ones((3, 2)), "dict of columns"),
        (pd.DataFrame([[1, 2]], columns=["y", "y"]), "2 columns"),
        ({"Y": X, "y_": X}, "could be any"),
        ({"x": pd.Series(X), "y": pd.Series(X, index=[2, 1, 0])}, "different orders"),
        (xr.Dataset({"x": ("a", X), "y": ("b", X)}), "different dimensions"),
    ],
)
def test_unusable_objects_are_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        read_table(data).numbers("y")


def test_an_exact_name_wins_over_another_case():
    table = read_table({"V": [1], "v": [2], "Flow rate": [3]})
    assert [table.numbers(name)[0] for name in ("V", "v", "flow_rate")] == [1, 2, 3]


@pytest.mark.parametrize(
    "moments",
    [
        np.array(["1970-01-02T12", "NaT"], "datetime64[ns]"),
        [dt.datetime(1970, 1, 2, 12), None],
        pd.Series(pd.to_datetime(["1970-01-02 14:00+02:00", None])),
        pl.Series([dt.datetime(1970, 1, 2, 12), None]),
        [dt.timedelta(hours=36), None],
        pd.to_timedelta(["36h", None]),
    ],
)
def test_dates_and_durations_are_days(moments):
    table = read_table({"t": moments})
    np.testing.assert_array_equal(table.numbers("t"), [1.5, np.nan])
    np.testing.assert_array_equal(as_numbers(moments, "t"), [1.5, np.nan])
    assert "days" in table.notes[0]


def test_as_numbers_keeps_the_shape_and_copies():
    assert as_numbers(Fraction(1, 4), "sx").shape == ()
    matrix = np.eye(2)
    assert as_numbers(matrix, "covariance").tolist() == matrix.tolist()
    assert not np.shares_memory(as_numbers(matrix, "covariance"), matrix)
    with pytest.raises(InputError, match="sx at index 1 is 'a'"):
        as_numbers([1, "a"], "sx")


def test_a_dict_of_arrays_imports_no_reader():
    code = (
        "import sys; from eivppl.data import read_table;"
        "read_table({'x': [1, None]}).numbers('x');"
        "assert not {'polars', 'pandas', 'xarray', 'pyarrow', 'astropy', 'pint'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("encode", [pc.dictionary_encode, pc.run_end_encode])
def test_encoded_arrow_columns_keep_their_nulls(encode):
    arrow = pa.table({"y": encode(pa.array(Y)), "limit": encode(pa.array(["<", None, "<"]))})
    for data in (arrow, dict(zip(arrow.column_names, arrow.columns, strict=True))):
        np.testing.assert_array_equal(read_table(data).numbers("y"), GAP)
        assert read_table(data).text("limit").tolist() == ["<", "", "<"]
    np.testing.assert_array_equal(as_numbers(arrow["y"], "sy"), GAP)
    np.testing.assert_array_equal(as_numbers(pd.arrays.ArrowExtensionArray(arrow["y"]), "sy"), GAP)


def test_unused_columns_may_hold_anything(tmp_path):
    odd = {
        "zoned": pd.to_datetime(["1970-01-02 05:30+05:30"] * 3),
        "interval": pd.interval_range(0, 3),
        "period": pd.period_range("2020-01", periods=3, freq="M"),
    }
    pandas = pd.DataFrame({"x": X, **odd, "colnames": 0, "data_vars": 0})
    polars = pl.DataFrame({"x": X, "wide": pl.Series(X, dtype=pl.Int128)})
    pandas.to_parquet(tmp_path / "pandas.parquet")
    polars.write_parquet(tmp_path / "polars.parquet")
    arrays = {"x": X, "matrix": np.eye(3), "ragged": [[1], [1, 2], []]}
    for data in (pandas, polars, arrays, *tmp_path.iterdir()):
        assert read_table(data).numbers("x").tolist() == X
    assert read_table(tmp_path / "polars.parquet").numbers("wide").tolist() == X
    for data in (pandas, pa.table(pandas), tmp_path / "pandas.parquet"):
        assert read_table(data).numbers("zoned").tolist() == [1, 1, 1]
        with pytest.raises(InputError, match="to_timestamp"):
            read_table(data).numbers("period")
        with pytest.raises(InputError, match="interval"):
            read_table(data).numbers("interval")
    with pytest.raises(InputError, match="to_timestamp"):
        read_table({"period": pa.table(pandas)["period"]}).numbers("period")


def test_rows_of_a_frame_are_named_by_their_labels():
    frame = pd.DataFrame({"y": [1, 2, "lost"]}, index=[10, 20, 30]).iloc[1:]
    with pytest.raises(InputError, match=r"row 2 \(index 30\)"):
        read_table(frame).numbers("y")
    with pytest.raises(InputError, match="sy at index 30"):
        as_numbers(frame["y"], "sy")
    named = read_table(frame.set_axis(["a", "b"]))
    assert named.row_labels([0, 1]) == "rows 1, 2 (indices 'a', 'b')"
