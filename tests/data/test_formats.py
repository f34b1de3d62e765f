import datetime as dt
import pickle

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from eivppl.data import read_table
from eivppl.data.delimited import table_from_text
from eivppl.errors import InputError
from eivppl.model.problem import Problem

CLEAN = "x,y\n0.5,-1.25\n1.5,2\n2.5,1300.5\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
LABELLED = "id,x,y\na,0.5,-1.25\nb,1.5,2\nc,2.5,1300.5\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "data [1].csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path)

    return read


def assert_clean(table):
    assert table.numbers("x").tolist() == [0.5, 1.5, 2.5]
    assert table.numbers("y").tolist() == [-1.25, 2, 1300.5]


SAME_TABLE = {
    "clean": CLEAN,
    "no final newline": CLEAN.strip(),
    "windows": CLEAN.replace("\n", "\r\n"),
    "doubled returns": CLEAN.replace("\n", "\r\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "cp1252": LABELLED.replace("id", "µg – größe").encode("cp1252"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "  x      y\n  0.5   -1.25\n  1.5    2\n  2.5 1300.5\n",
    "savetxt": "# x y\n0.5 -1.25\n1.5 2\n2.5 1300.5\n",
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas and spaces": EUROPEAN.replace(";", " "),
    "quoted decimal commas": 'x,y\n"0,5","-1,25"\n"1,5",2\n"2,5","1300,5"\n',
    "commas in the header too": EUROPEAN.replace("x;y", "x;y;Note, if any").replace("5\n", "5;\n"),
    "thousands commas": CLEAN.replace("1300.5", '"1,300.5"'),
    "thousands points": EUROPEAN.replace("1300", "1.300"),
    "thousands spaces": EUROPEAN.replace("1300", "1\u202f300"),
    "sep line": "sep=;\n" + EUROPEAN,
    "title": "Run 7, second day\n\n" + CLEAN,
    "padded title": "Run 7,\n,\n" + CLEAN,
    "title above semicolons": "Run 7, second day\n" + EUROPEAN,
    "metadata": "Operator,Ana\nSamples,3\n" + CLEAN,
    "metadata above labels": "Samples,3,\n" + LABELLED,
    "comments": "# by Ana, 2024\n" + CLEAN.replace("1.5,", "# redone, twice, 2\n1.5,"),
    "units": CLEAN.replace("y\n", "y\n(s),mg/L\n"),
    "empty rows": "\n" + CLEAN.replace("2\n", "2\n\n,\n  \n") + "\n\n",
    "rule": CLEAN.replace("y\n", "y\n---,---\n"),
    "fenced": f"```csv\n{CLEAN}```\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "space before quotes": 'x, "y"\n0.5, "-1.25"\n1.5, "2"\n2.5, "1300.5"\n',
    "capitals": CLEAN.upper(),
    "minus sign": CLEAN.replace("-", "−"),
    "pandas index": ",x,y\n0,0.5,-1.25\n1,1.5,2\n2,2.5,1300.5\n",
    "total": LABELLED + "Total,4.5,1301.25\n",
    "footnote": CLEAN + "\nSource: our laboratory\n",
    "numbered labels": LABELLED.replace("\na", "\n#1")
    .replace("\nb", "\n#2")
    .replace("\nc", "\n#3"),
    "line break in a label": LABELLED.replace("\nb", '\n"b\nb"'),
    "inches in a label": LABELLED.replace("\nb", '\n2" pipe'),
}


@pytest.mark.parametrize("kind", SAME_TABLE)
def test_files_as_people_save_them(read, kind):
    assert_clean(read(SAME_TABLE[kind]))


@pytest.mark.parametrize("kind", ["comments", "units", "total", "footnote", "capitals"])
def test_what_was_left_out_or_assumed_is_noted(read, kind):
    table = read(SAME_TABLE[kind])
    table.numbers("x")
    assert len(table.notes) == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("x,y\n", "no rows"),
        ("1,2\n3,4\n", "no header"),
        (b"\x1f\x8b\x08\x00\x00\x81\x8d", "not text"),
        (b"PK\x03\x04 broken", "damaged"),
        (b"PAR1 broken PAR1", "Cannot read"),
        ("x,y\n1,2\n\n3,abc\n", r"row 2 \(line 4\), holds 'abc'"),
        ("x,y\nn.d.,<1\n3,4\n5,6\n", r"'<1'"),
        ("x,y\n1,2\n3,<0.5\n", r"'<0\.5'"),
        ("x,y\n1,2\n3,#DIV/0!\n", "#DIV/0!"),
        ("x,y\n1,2\n3,10²\n", "10²"),
        ("x,y\n1,2\n3,inf\n", "not finite"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "Line 3 has 3 cells"),
        ("x,y\n0,5,1,5\n2,5,3,5\n", "Line 2 has 4 cells"),
        ('x,y\n1,"2\n3,4\n', "quotes"),
        ('id,y\n"a,1\n5,2\nc",3\n', "quotes"),
        ("x y z\n1 2 3\n4   6\n7 8 9\n", "write NA"),
        ("x,y,y\n1,2,3\n", "2 columns are named 'y'"),
        ('x,y\n1,"1,234"\n2,"2,500"\n', r"could be 1234 or 1\.234"),
        ("x;y\n0,5;1.234\n1,5;2.500\n", r"could be 1\.234 or 1234"),
        ("x;y\n1;0.5\n2;0,5\n3;0.25\n", "other rows have a decimal point"),
        ("x,y\n1,01/02/2024\n2,03/04/2024\n", "day or the month"),
        ("x,y\n1,2024-02-28\n2,2024-02-30\n", "not a date"),
        ("x,y\n1,2024-02-01T10:00Z\n2,2024-02-02T10:00\n", "no time zone"),
        ("x,yield\n1,2\n", "The columns are: x, yield"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content).numbers("y")


def test_paths_that_cannot_be_read(tmp_path):
    for path in (tmp_path, tmp_path / "absent.csv", "a\0b", "x,y\n1,2" * 999):
        with pytest.raises(InputError, match="Cannot read"):
            read_table(path)


def test_missing_cells_are_nan_and_rows_keep_their_lines(read):
    table = read("Title\nx,y\n1,\n\n2,NA\n3,nan\n4,-\n5,7\n6\n")
    np.testing.assert_array_equal(table.numbers("y"), [np.nan] * 4 + [7, np.nan])
    assert table.row_labels([0, 1]) == "rows 1, 2 (lines 3, 5)"
    assert table.notes == ("Lines with fewer cells than the header, read as ending in gaps: 9.",)


def test_the_rest_of_a_file_settles_an_ambiguous_comma(read):
    for content, value in [('x,y\n0.5,"1,234"\n', 1234), ("x;y\n1;1,234\n", 1.234)]:
        table = read(content)
        assert table.numbers("y").tolist() == [value]
        assert "1,234 is" in table.notes[0]


def test_one_column_of_decimal_commas(read):
    assert read("Dose level\n0,5\n1,5\n").numbers("Dose level").tolist() == [0.5, 1.5]


def test_text_truth_and_pickling(read):
    table = pickle.loads(pickle.dumps(read("x,ill,limit\n1,TRUE, upper\n2,no,\n")))
    assert table.numbers("ill").tolist() == [1, 0]
    assert table.text("limit").tolist() == ["upper", ""]


@pytest.mark.parametrize(
    ("cell", "fraction"),
    [
        *[(day, 0) for day in ("2024-01-31", "2024/1/31", "31.01.2024", "31/01/2024", "1/31/2024")],
        *[(day, 0) for day in ("31 Jan 2024", "31-Jan-2024", '"January 31, 2024"')],
        ("2024-01-31 06:00", 0.25),
        ("2024-01-31T06:00:00.000Z", 0.25),
        ("2024-01-31T08:00:00+02:00", 0.25),
        ("1/31/2024 6:00 PM", 0.75),
    ],
)
def test_dates_are_days_since_1970(read, cell, fraction):
    table = read(f"when,y\n{cell},1\n")
    days = (dt.date(2024, 1, 31) - dt.date(1970, 1, 1)).days
    assert table.numbers("when").tolist() == [days + fraction]
    assert "days since 1970-01-01" in table.notes[0]


def test_parquet(tmp_path):
    frame = pl.read_csv(CLEAN.encode()).with_columns(nested=pl.concat_list("x", "y"))
    frame.write_parquet(tmp_path / "data.parquet")
    assert_clean(read_table(tmp_path / "data.parquet"))


def test_excel_with_a_cover_a_title_and_every_digit(tmp_path):
    small = [1.234567890123e-12, 0.1234567890123456, 5e20]
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        book.add_worksheet("Cover").write_row(0, 0, ["Version", 2])
        sheet = book.add_worksheet("Data")
        sheet.write(1, 1, "Run 7")
        sheet.write_row(3, 1, ["x", " Y ", "small", "day", "bad"])
        sheet.write_column(4, 1, [0.5, "1.5", 2.5])
        sheet.write_column(4, 2, [-1.25, 2, 1300.5])
        sheet.write_column(4, 3, small)
        days = [dt.datetime(1970, 1, day, 12) for day in (2, 3, 4)]
        sheet.write_column(4, 4, days, book.add_format({"num_format": "dd/mm/yy"}))
        sheet.write_column(4, 5, [1, "lost", 3])
    table = read_table(tmp_path / "book.xlsx")
    assert_clean(table)
    assert table.numbers("small").tolist() == small
    assert table.numbers("day").tolist() == [1.5, 2.5, 3.5]
    assert "'Data' was read" in table.notes[0]
    with pytest.raises(InputError, match=r"row 2 \(line 6\), holds 'lost'"):
        table.numbers("bad")


def test_too_many_rows_are_refused(read):
    with pytest.raises(InputError, match="limit is 10,000,000"):
        read(b"x\n" + b"1\n" * 10_001_000)


@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), min_size=1),
    st.sampled_from([",.", ";.", ";,", "\t.", " ."]),
)
@settings(max_examples=100)
def test_any_numbers_come_back_exactly(rows, style):
    separator, mark = style
    lines = [separator.join(repr(value).replace(".", mark) for value in row) for row in rows]
    table = table_from_text("\n".join([f"x{separator}y", *lines]).encode())
    assert list(zip(table.numbers("x"), table.numbers("y"), strict=True)) == rows


def test_damaged_files_are_read_or_refused(read):
    rng = np.random.default_rng(0)
    texts = [text for text in SAME_TABLE.values() if isinstance(text, str)]
    outcomes = set()
    for _ in range(400):
        characters = list(texts[rng.integers(len(texts))])
        for place in rng.integers(len(characters), size=rng.integers(1, 6)):
            characters[place] = rng.choice([*',;"\n\r\t #-.1eé', ""])
        try:
            table = read("".join(characters))
            assert all(len(table.numbers(name)) == table.rows for name in table.names)
            outcomes.add("read")
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_a_sheet_is_chosen_by_name(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        for name, slope in [("Run 1", 2), ("Run 2", 5)]:
            sheet = book.add_worksheet(name)
            sheet.write_column(0, 0, ["x", 1, 2, 3, 4])
            sheet.write_column(0, 1, ["y", *(slope * x for x in (1, 2, 3, 4))])
    assert read_table(tmp_path / "book.xlsx").numbers("y")[0] == 2
    chosen = read_table(tmp_path / "book.xlsx", "run 2")
    assert chosen.numbers("y")[0] == 5
    assert not chosen.notes
    problem = Problem("y ~ b*x", tmp_path / "book.xlsx", sheet="Run 2", sx=0.1, sy=0.1)
    assert problem.with_options(sx=0.2).columns["y"][0] == 5
    with pytest.raises(InputError, match=r"no sheet 'Run 3'.*Run 1.*Run 2"):
        read_table(tmp_path / "book.xlsx", "Run 3")


def test_a_sheet_is_refused_where_there_are_none(tmp_path):
    (tmp_path / "data.csv").write_text("x,y\n1,2\n")
    for data in (tmp_path / "data.csv", {"x": [1]}):
        with pytest.raises(InputError, match="Excel file"):
            read_table(data, "Run 1")


def test_lines_are_counted_through_line_breaks_and_ragged_rows(read):
    table = read('A title\nid,x,y\n"a\nb",1,2\nc,3\n2" pipe,5,6,\n"d,e",7,8\n')
    np.testing.assert_array_equal(table.numbers("y"), [2, np.nan, 6, 8])
    assert table.text("id").tolist() == ["a\nb", "c", '2" pipe', "d,e"]
    assert table.row_labels(range(4)) == "rows 1, 2, 3, 4 (lines 3, 5, 6, 7)"
