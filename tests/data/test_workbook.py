import datetime as dt
import zipfile

import numpy as np
import pytest
import xlsxwriter

from eivppl.data import read_table
from eivppl.errors import InputError
from eivppl.model.problem import Problem


@pytest.fixture
def workbook(tmp_path):
    def write(cells, style=None, edit=(b"", b""), **settings):
        """Write columns n and t. A pair is a formula and its result; `edit` changes the XML."""
        with xlsxwriter.Workbook(tmp_path / "plain.xlsx", settings) as book:
            sheet, style = book.add_worksheet(), book.add_format({"num_format": style or "0"})
            sheet.write_row(0, 1, ["n", "t"])
            for row, cell in enumerate(cells, 1):
                sheet.write(row, 1, row)
                if isinstance(cell, tuple):
                    sheet.write_formula(row, 2, cell[0], style, cell[1])
                else:
                    sheet.write(row, 2, cell, style)
        with (
            zipfile.ZipFile(tmp_path / "plain.xlsx") as plain,
            zipfile.ZipFile(tmp_path / "book.xlsx", "w") as edited,
        ):
            for name in plain.namelist():
                edited.writestr(name, plain.read(name).replace(*edit))
        return read_table(tmp_path / "book.xlsx")

    return write


@pytest.mark.parametrize("date_1904", [False, True])
@pytest.mark.parametrize(
    ("style", "days"),
    [("[h]:mm:ss", [0, 0.25, 1.5, 70.125, -0.5]), ("[mm]:ss", [0.5, 2]), ("h:mm", [0, 0.25, 0.75])],
)
def test_durations_and_times_are_days(workbook, style, days, date_1904):
    table = workbook(days, style, date_1904=date_1904)
    assert table.numbers("t").tolist() == days
    assert "durations" in table.notes[0]


def test_times_that_run_into_dates_are_refused(workbook):
    with pytest.raises(InputError, match=r"row 2 .*\[h\]:mm:ss"):
        workbook([0.5, 1.5], "h:mm").numbers("t")


def test_dates_at_midnight_and_at_other_times(workbook):
    moments = [dt.datetime(1970, 1, 2), dt.datetime(1970, 1, 3, 6)]
    assert workbook(moments, "yyyy-mm-dd hh:mm").numbers("t").tolist() == [1, 2.25]


@pytest.mark.parametrize(
    ("result", "edit"), [(0, (b"", b"")), ("", (b"", b"")), ("", (b' fullCalcOnLoad="1"', b""))]
)
def test_formulas_that_were_never_calculated(workbook, result, edit):
    table = workbook([5, ("=B3*2", result), ("=B4*2", result)], edit=edit)
    assert table.numbers("n").tolist() == [1, 2, 3]
    for read in (table.numbers, table.text):
        with pytest.raises(InputError, match=r"row 2 \(line 3\).*never calculated"):
            read("t")


def test_calculated_zeros_are_numbers(workbook):
    assert workbook([("=B2-1", 0), ("=B3-1", 1)]).numbers("t").tolist() == [0, 1]
    saved_by_excel = workbook([("=0", 0), ("=0", 0)], edit=(b' fullCalcOnLoad="1"', b""))
    assert saved_by_excel.numbers("t").tolist() == [0, 0]


@pytest.mark.parametrize("error", [b"#DIV/0!", b"#SPILL!", b"#CALC!", b"#BUSY!"])
def test_error_cells_are_missing(workbook, error):
    table = workbook([1, ("=1/0", "#DIV/0!"), 3], edit=(b"#DIV/0!", error))
    np.testing.assert_array_equal(table.numbers("t"), [1, np.nan, 3])


def test_a_problem_changes_its_sheet_or_keeps_it(tmp_path):
    for file, scale in [("one.xlsx", 1), ("two.xlsx", 10)]:
        with xlsxwriter.Workbook(tmp_path / file) as book:
            for name, slope in [("A", 2 * scale), ("B", 5 * scale)]:
                sheet = book.add_worksheet(name)
                sheet.write_column(0, 0, ["x", 1, 2, 3])
                sheet.write_column(0, 1, ["y", slope, 2 * slope, 3 * slope])
    first = Problem("y ~ b*x", tmp_path / "one.xlsx", sx=0.1, sy=0.1)
    second = first.with_options(sheet="B")
    assert second.columns["y"][0] == 5
    assert second.with_options(sheet=None).columns["y"][0] == 2
    assert second.with_options(data=tmp_path / "two.xlsx").columns["y"][0] == 50
    with pytest.raises(InputError, match="no sheet 'C'"):
        first.with_options(sheet="C")
    with pytest.raises(InputError, match="Excel file"):
        second.with_options(data={"x": [1, 2], "y": [1, 2]}).with_options(sheet="B")
