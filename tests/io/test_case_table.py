"""One table of cases as people and spreadsheets save it."""

import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pygno.io.case_table import read_table, write_table

CLEAN = "case,Re,aoa,flap\n007,850616,-1.25,up\nrun 2,1.5e6,0.5,none\n"
ROWS = {
    "007": {"Re": 850616.0, "aoa": -1.25, "flap": "up"},
    "run 2": {"Re": 1.5e6, "aoa": 0.5, "flap": "none"},
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "cases.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_table(tmp_path / "cases.csv")

    return read


def contents(table):
    return {case: {name: table.value(case, name) for name in table.columns} for case in table.cases}


@pytest.mark.parametrize("first", ["case", "Design"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        GERMAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "|"),
        GERMAN.replace(";", "\t"),
        CLEAN.replace(",", "   ").replace("run 2", '"run 2"'),
        CLEAN.replace(",", " ,\t"),
        CLEAN.replace("\n", ",,\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n,,,\n\n# a remark, 1, 2\n"),
        CLEAN.replace("flap\n", "flap\n,[-],deg,\n"),
        CLEAN.replace("850616", '"850,616"').replace("0.5", "50%").replace("-", "−"),
        CLEAN.replace("850616", "850\xa0616").replace("1.5e6", '"1,500,000.0"'),
        CLEAN.replace("007", '"=""007"""').replace("up", ' "up" '),
        GERMAN.replace("850616", "850.616"),
        "\ufeff" + CLEAN.strip(),
        "sep=;\n" + GERMAN,
        "# " + CLEAN,
        "Case study 7\n\n" + CLEAN,
        "Wings,,,\nExported,2024-03-01,,\n,,,\n" + CLEAN,
        "Run 7, 2024, 3\n" + GERMAN,
        "Wings\n" + "".join(f",{line}\n" for line in CLEAN.splitlines()),
        CLEAN.replace(",", ",,"),
        CLEAN.replace("run 2", "case,Re,aoa,flap\nrun 2"),
    ],
)
def test_spellings_give_the_clean_result(read, text, first):
    assert contents(read(text.replace("case", first))) == ROWS


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=4),
    st.sampled_from([",.", ";,", "\t.", "|."]),
    st.sampled_from(["", "Wings, March\n\n", "Run 7\n"]),
)
def test_numbers_are_read_exactly(read, values, convention, title):
    delimiter, mark = convention
    rows = (f"{i}{delimiter}{value!r}\n".replace(".", mark) for i, value in enumerate(values))
    table = read(f"{title}case{delimiter}u\n" + "".join(rows))
    assert [table.value(case, "u") for case in table.cases] == values


def test_the_first_column_needs_no_name_and_the_others_no_numbers(read):
    assert contents(read(",flap\na,up\nb,316\nc,down\n")) == {
        "a": {"flap": "up"},
        "b": {"flap": "316"},
        "c": {"flap": "down"},
    }
    assert contents(read("case,naca\na,'0012\nb,2412\n"))["b"] == {"naca": "2412"}
    assert read("case\nrun 1\nrun 2\n").cases == ["run 1", "run 2"]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("", "the cell is empty"),
        ("#DIV/0!", "'#DIV/0!' is no value"),
        ("nan", "'nan' is no value"),
        ("1e999", "'1e999' is not finite"),
        ("diverged", "'diverged' is not a number"),
        ("1.2.2024", "'1.2.2024' is not a number"),
    ],
)
def test_a_bad_cell_is_named_only_when_it_is_asked_for(read, cell, cause):
    table = read(CLEAN.replace("-1.25", cell))
    assert (table.value("007", "Re"), table.value("run 2", "aoa")) == (850616, 0.5)
    with pytest.raises(ValueError, match=f"cases.csv: case '007', column 'aoa': {cause}"):
        table.value("007", "aoa")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("case;u\na;1.250\nb;3\n", "'1.250' may be a fraction or thousands"),
        ("case\tu\na\t1,250\nb\t3\n", "'1,250' may be a fraction or thousands"),
        ('case,u,v\na,1.250,"0,5"\n', "'1.250' may be a fraction or thousands"),
        ("case,u\na,5 m/s\nb,10 m/s\n", "'5 m/s' is not a number. Write a number with no unit"),
        ("case,u,v\na\nb,1,2\n", "the cell is empty"),
        ("case,v\na,1\n", "no column 'u'. Its columns are 'v'"),
        ("case,u\nb,1\n", "no row for case 'a'"),
    ],
)
def test_a_value_in_doubt_is_refused(read, text, cause):
    table = read(text)
    with pytest.raises(ValueError, match=cause):
        table.value("a", "u")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("run 2", "007"), "the case '007' 2 times"),
        (CLEAN.replace("aoa", "Re"), "the column 'Re' 2 times"),
        (CLEAN.replace(".", ","), "line 2 has 'up' in column 5"),
        (CLEAN.replace("aoa", ""), "line 2 has '-1.25' in column 3"),
        (CLEAN.replace("run 2", ""), "line 3 names no case"),
        (CLEAN.replace("up", '"up'), "line 2 opens a quotation"),
        (CLEAN.partition("\n")[2], "no header"),
        ("a,1,2\nb,failed,diverged\nc,3,4\n", "line 1 holds numbers"),
        (" \n,,\n", "it is empty"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("up", "10°").encode("latin-1"), "UTF-8"),
    ],
)
def test_a_layout_in_doubt_is_refused(read, text, cause):
    with pytest.raises(ValueError, match=f"cases.csv: .*{cause}"):
        read(text)


TEXT = st.text("01.,;e=+-@#'\" \t\n\raé%|", min_size=1, max_size=6) | st.sampled_from(["NA", "inf"])


@settings(max_examples=200)
@given(
    st.dictionaries(TEXT, st.tuples(st.floats(-1e30, 1e30), TEXT), min_size=1, max_size=4),
    st.lists(TEXT, min_size=2, max_size=2, unique=True),
)
def test_what_is_written_reads_back_and_is_no_formula(tmp_path, cases, names):
    given = {case: dict(zip(names, values, strict=True)) for case, values in cases.items()}
    write_table(tmp_path / "a.csv", [{"case": case} | row for case, row in given.items()])
    assert contents(read_table(tmp_path / "a.csv")) == given
    with (tmp_path / "a.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    for text in [*header, *(cell for row in rows for cell in row[::2])]:
        assert text[0] not in "=+-@\t\r"


def test_plain_values_are_written_plainly(tmp_path):
    write_table(tmp_path / "a.csv", [{"case": "007", "u": -0.5}, {"case": "b", "n": 3, "u": None}])
    assert (tmp_path / "a.csv").read_text() == "case,u,n\n007,-0.5,\nb,,3\n"


def test_a_failed_write_keeps_the_old_table(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN)
    with pytest.raises(ValueError, match="a row has no 'case'"):
        write_table(tmp_path / "a.csv", [{"case": "a"}, {"u": 1}])
    with pytest.raises(UnicodeEncodeError):
        write_table(tmp_path / "a.csv", [{"case": "\udc80"}])
    assert [file.read_text() for file in tmp_path.iterdir()] == [CLEAN]


def test_the_column_of_the_cases_need_not_come_first(tmp_path):
    (tmp_path / "cases.csv").write_text("aoa,Case,Re\n1,a,10\n1,b,20\n")
    table = read_table(tmp_path / "cases.csv")
    assert (table.cases, table.columns, table.value("b", "Re")) == (["a", "b"], ["aoa", "Re"], 20)
