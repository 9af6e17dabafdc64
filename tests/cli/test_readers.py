"""File readers, compared with literal expected tables."""

import bz2
import gzip
import io
import sys
import warnings

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from adframe.cli._readers import (
    ColumnRequirements,
    ReadOptions,
    delimited,
    find_sources,
    read_table,
)
from adframe.cli._readers.options import MAX_COLUMNS, MAX_LINE_LENGTH
from adframe.errors import AdframeWarning, InputError, MissingExtraError

CLEAN = "id,logp,mw,kind\n007,-1.5,1250.25,None\n008,2.25,80,acid\n009,0.5,99.5,acid\n"
TABLE = pl.DataFrame(
    {
        "id": ["007", "008", "009"],
        "logp": [-1.5, 2.25, 0.5],
        "mw": [1250.25, 80.0, 99.5],
        "kind": ["None", "acid", "acid"],
    }
)
REQUIREMENTS = ColumnRequirements(features=["logp", "mw"], categories={"kind": []}, optional=["id"])
ALL_NUMBERS = ColumnRequirements(is_default_numeric=True)
HEADER, _, BODY = CLEAN.partition("\n")
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read_paths(tmp_path_factory):
    def read_paths(*paths, requirements=REQUIREMENTS, **read_options):
        temp_directory = tmp_path_factory.mktemp("temp_directory")
        sources = find_sources([str(path) for path in paths], temp_directory)
        table = read_table(sources, ReadOptions(**read_options), requirements, temp_directory)
        return None if table is None else table.collect()

    return read_paths


@pytest.fixture
def read_content(tmp_path, read_paths):
    def read_content(content, requirements=REQUIREMENTS, **read_options):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_paths(path, requirements=requirements, **read_options)

    return read_content


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_ROW_COUNT", 2)
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTER_COUNT", 7)


EXPORT_VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1250", "1.250"),
    "thousands spaces": EUROPEAN.replace("1250", "1\u00a0250"),
    "thousands commas": CLEAN.replace("1250.25", '"1,250.25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "title": "Results, March 2027\n\n" + CLEAN,
    "padded title": "Results,,,\n,,,\nRows:,3,,\n" + CLEAN,
    "more notes than rows": "Lab: A\nRun,7\nRows,3\nBy,robot\nYear,2027\nx,y\n" + CLEAN,
    "comments": "# saved, by, a, robot\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "group names": "Sample,Values,,\n" + CLEAN,
    "declared separator": "sep=;\n" + EUROPEAN,
    "blank ends": "\n" * 300 + CLEAN + "\n  \n\n",
    "spaces": CLEAN.replace(",", " , "),
    "spaces and quotes": CLEAN.replace(",acid", ', "acid" '),
    "header case": HEADER.upper() + "\n" + BODY,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing separator on header": HEADER + ",\n" + BODY,
    "minus sign": CLEAN.replace("-", "\u2212"),
    "joined files": CLEAN.replace("008", HEADER + "\n008"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("variant", EXPORT_VARIANTS)
def test_read_table_export_variants_match_expected(read_content, variant):
    assert_frame_equal(read_content(EXPORT_VARIANTS[variant]), TABLE)


@pytest.mark.parametrize("variant", ["clean", "decimal commas", "spaces", "spaces and quotes"])
def test_read_table_small_blocks_match_expected(read_content, small_blocks, variant):
    assert_frame_equal(read_content(EXPORT_VARIANTS[variant]), TABLE)


@pytest.mark.parametrize("preamble", ["", "# exported, revision 3\n" * 12])
@pytest.mark.parametrize(
    ("separator", "label"), [(",", "a|b|c|d"), (";", "a, b, c"), ("\t", "a;b")]
)
def test_detect_separator_other_separators_in_cells_are_ignored(
    read_content, preamble, separator, label
):
    text = f"{preamble}label{separator}x\n" + f"{label}{separator}1.5\n" * 30
    assert read_content(text, ColumnRequirements(features=["x"])).rows() == [(label, 1.5)] * 30


@pytest.mark.parametrize(("line", "expected"), [("0,1;0,2\n", (0.1, 0.2)), ("a;b,2\n", ("a;b", 2))])
def test_detect_separator_tie_prefers_numeric_cells(read_content, line, expected):
    features = ["column_2"] if "a" in line else ["column_1", "column_2"]
    assert read_content(line * 3, ColumnRequirements(features), header=False).row(0) == expected


def test_read_table_quoted_newline_spans_blocks(read_content, small_blocks):
    text = CLEAN.replace("008", '"0\n\n0,""8"').replace("009", '"a long\nname"')
    assert read_content(text)["id"].to_list() == ["007", '0\n\n0,"8', "a long\nname"]
    with pytest.raises(InputError, match="line 8 has 'x'"):
        read_content(text + "010,x,1,acid\n")


def test_read_table_blank_rows_are_skipped_with_warning(read_content):
    with pytest.warns(AdframeWarning, match="no values: 2"):
        assert_frame_equal(read_content(CLEAN.replace("008", ",,,\n\n008") + ",,,\n"), TABLE)


INVALID_FILES = {
    "no header found: line 1": BODY,
    "no header found: line 3": "A title\n\n" + BODY,
    "line 3 has 'about 2' in column 'logp'": CLEAN.replace("2.25", "about 2"),
    "line 3 has 3 fields where the table has 4": CLEAN.replace(",80", ""),
    "line 3 has 5 fields where the table has 4": CLEAN.replace("2.25", "2,25"),
    "line 2 has a quotation mark": CLEAN.replace("None", '"None'),
    "line 2 has no numbers": CLEAN.replace("007", ",-,g/mol,\n007"),
    "line 5 .'Total'. adds up": CLEAN + "Total,1.25,1429.75,\n",
    "points and decimal commas are mixed": EUROPEAN.replace("99,5", "99.5"),
    "could be a decimal mark or separate thousands": 'logp,mw,kind\n1,"1,250",acid\n',
    "missing columns 'logp', 'mw'": CLEAN.replace("logp,mw", "a,b"),
    "more than one column is named 'mw'": CLEAN.replace("id", "mw,x").replace("00", "1,"),
    "could each be 'mw'": CLEAN.replace("id", "Mw").replace("mw", "MW"),
    "not UTF-8 text. Pass --encoding": CLEAN.encode("utf-16"),
    "header contains NUL bytes": CLEAN.replace("id", "i\0d"),
    "could not be read as delimited text": gzip.compress(CLEAN.encode())[:-20],
}


@pytest.mark.parametrize("cause", INVALID_FILES)
def test_read_table_invalid_file_raises_with_cause(read_content, cause):
    with pytest.raises(InputError, match=f"data.csv.*{cause}"):
        read_content(INVALID_FILES[cause])


@pytest.mark.parametrize("ending", ['1,1,"open\n1,1,acid\n', '1,1,"open\n1,1,"acid"\n', '1,1,"o'])
def test_read_table_late_unclosed_quote_raises(read_content, ending):
    with pytest.raises(InputError, match="line 302 has a quotation mark"):
        read_content("logp,mw,kind\n" + "1,1,acid\n" * 300 + ending)


def test_read_table_explicit_options_override_detection(read_content):
    assert read_content('mw\n"1,250"\n', ALL_NUMBERS, decimal=".").item() == 1250
    assert read_content('mw\n"1,250"\n', ALL_NUMBERS, decimal=",").item() == 1.25
    assert read_content("mw\n-999\n", ALL_NUMBERS, missing=["-999"]).item() is None
    assert_frame_equal(read_content(CLEAN.encode("utf-16"), encoding="utf-16"), TABLE)
    assert_frame_equal(read_content(CLEAN.replace(",", "  "), separator=" "), TABLE)
    assert_frame_equal(read_content("1,2,3,4\n" + CLEAN, skip_rows=1), TABLE)
    assert_frame_equal(read_content(BODY, names=TABLE.columns), TABLE)
    assert_frame_equal(read_content("a,b,c,d\n" + BODY, names=TABLE.columns, header=True), TABLE)


@pytest.mark.parametrize(
    "text",
    ["1,2\n3,4\n", "1,2,3\n4,5,6\n", "a,1,2\nb,3,4\n", "a,NA,NA\nb,3,4\n", "a,,\nb,3,4\n", "5\n"],
)
def test_header_data_row_is_rejected(read_content, text):
    with pytest.raises(InputError, match="--no-header"):
        read_content(text, ColumnRequirements())
    assert len(read_content(text, ColumnRequirements(), header=False)) == text.count("\n")


def test_header_numeric_names_are_accepted(read_content):
    spectra = "octane,900,902,904\n85,0.1,0.2,0.4\n"
    assert read_content(spectra, ALL_NUMBERS).columns == ["octane", "900", "902", "904"]
    assert read_content("0,1\n3,4\n", ColumnRequirements(features=["0", "1"])).rows() == [(3, 4)]
    assert read_content("0,1\n3,4\n", ALL_NUMBERS, header=True).rows() == [(3, 4)]


def test_type_inference_last_row_determines_dtype(read_content):
    table = read_content("a,b,c\n" + "1,2,TRUE\n" * 30_000 + "1.5,2,false\n", ALL_NUMBERS)
    assert table.dtypes == [pl.Float64, pl.Int64, pl.Boolean]
    assert table.row(-1) == (1.5, 2, False)


def test_type_inference_late_decimal_comma_is_detected(read_content):
    assert read_content("a;b\n" + "1;2\n" * 30_000 + "1,5;2\n", ALL_NUMBERS).row(-1) == (1.5, 2)


@pytest.mark.parametrize("marker", ["", "NA", "n/a", "NaN", "null", "None", "-", "#DIV/0!"])
def test_missing_marker_numeric_column_becomes_null(read_content, marker):
    table = read_content(CLEAN + f"{marker},{marker},1,acid\n")
    assert table["logp"].dtype == pl.Float64
    assert table.fill_nan(None).row(-1) == (marker or None, None, 1, "acid")


def test_missing_marker_known_level_is_preserved(read_content):
    text = "x,region\n1,NA\n2,Pe\u0301ru\n"
    assert read_content(text, ColumnRequirements(categories={"region": []}))[
        "region"
    ].to_list() == [
        None,
        "Péru",
    ]
    assert (
        read_content(text, ColumnRequirements(categories={"region": ["NA"]}))["region"][0] == "NA"
    )
    assert (
        read_content(text, ColumnRequirements(categories={"region": []}), missing=[""])["region"][0]
        == "NA"
    )


def test_read_table_unnamed_index_column_raises(read_content):
    text = ",a,b\n0,1.5,2\n1,2.5,3\n"
    with pytest.raises(InputError, match="--exclude 'column_1'"):
        read_content(text, ALL_NUMBERS)
    with pytest.raises(InputError, match="--exclude 'Unnamed: 0'"):
        read_content("Unnamed: 0" + text, ALL_NUMBERS)
    assert (
        read_content(text, ColumnRequirements(required=["column_1"], is_default_numeric=True))[
            "a"
        ].sum()
        == 4
    )


def test_read_table_pattern_names_are_literal(read_content):
    table = read_content(
        "*,^a.*$,ab\n1.5,x,007\n", ColumnRequirements(features=["*"], categories={"^a.*$": []})
    )
    assert table.rows() == [(1.5, "x", "007")]


def test_read_table_headerless_trailing_separator_adds_no_column(read_content):
    assert read_content("1,2,\n3,4,\n", ALL_NUMBERS, header=False).rows() == [(1, 2), (3, 4)]


def test_read_table_long_cell_is_truncated_in_error(read_content):
    with pytest.raises(InputError, match="line 2 has '111") as error_info:
        read_content("a,b\n" + "1" * 1_000_000 + "x,2\n", ALL_NUMBERS)
    assert len(str(error_info.value)) < 400


def test_read_table_single_column_blank_line_is_null(read_content, small_blocks):
    assert read_content('x\n1\n\n""\n2\n\n\n', ALL_NUMBERS)["x"].to_list() == [1, None, None, 2]


def test_read_table_similar_levels_warn_and_stay_distinct(read_content):
    with pytest.warns(AdframeWarning, match="'acid' and 'ACID' in column 'kind'"):
        assert read_content(CLEAN.replace("None", "ACID"))["kind"].n_unique() == 2


def test_missing_marker_ndjson_becomes_null(read_content):
    text = '{"x": 1.5}\n{"x": "NA"}\n{"x": null}\n'
    assert read_content(text, ALL_NUMBERS)["x"].to_list() == [1.5, None, None]
    with pytest.raises(InputError, match="line 2 has 'high'"):
        read_content(text.replace("NA", "high"), ALL_NUMBERS)
    with pytest.raises(InputError, match=r"line 2 .*NaN is not JSON"):
        read_content(text.replace('"NA"', "NaN"), ALL_NUMBERS)
    assert read_content(gzip.compress(text.encode()), ALL_NUMBERS)["x"].to_list() == [
        1.5,
        None,
        None,
    ]


def test_read_table_empty_file_has_no_rows(read_content):
    assert read_content("") is None
    assert read_content("\n\n") is None
    assert read_content(HEADER).shape == (0, 4)


def test_read_table_exceeded_limit_raises(read_content):
    with pytest.raises(InputError, match="limit of 50,000"):
        read_content("a," * MAX_COLUMNS + "a\n")
    with pytest.raises(InputError, match="limit of 10,000,000 characters"):
        read_content("a,b\n" + "1,2\n" * 300 + "x" * (MAX_LINE_LENGTH + 1), ALL_NUMBERS)


WRITERS = ["write_csv", "write_parquet", "write_ipc", "write_ipc_stream", "write_ndjson"]


@pytest.mark.parametrize("writer", [*WRITERS, "write_excel"])
def test_detect_format_without_suffix_uses_signature(tmp_path, read_paths, monkeypatch, writer):
    content = io.BytesIO()
    getattr(TABLE.rename({"mw": "MW "}), writer)(content)
    path = tmp_path / "batch [2]"
    path.write_bytes(content.getvalue())
    assert_frame_equal(read_paths(path), TABLE)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.getvalue())))
    assert_frame_equal(read_paths("-"), TABLE)


def test_find_sources_mixed_formats_use_natural_order(tmp_path, read_paths):
    TABLE[:1].write_parquet(tmp_path / "part.2.parquet")
    TABLE[1:2].select(reversed(TABLE.columns)).write_parquet(tmp_path / "part.9.parquet")
    TABLE[2:].write_csv(tmp_path / "part.10.csv")
    (tmp_path / "_SUCCESS").write_text("done")
    assert_frame_equal(read_paths(tmp_path), TABLE)
    assert_frame_equal(read_paths(tmp_path / "part.*"), TABLE)
    (tmp_path / "part.11.parquet").write_text("half a file")
    with pytest.raises(InputError, match=r"part.11.parquet could not be read as Parquet"):
        read_paths(tmp_path)


def test_read_table_partition_directories_become_columns(tmp_path, read_paths):
    for kind, part in TABLE.group_by("kind"):
        (tmp_path / f"kind={kind[0]}").mkdir()
        part.drop("kind").write_parquet(tmp_path / f"kind={kind[0]}" / "0.parquet")
    assert_frame_equal(read_paths(tmp_path), TABLE)


def test_worksheet_cells_preserve_precision_and_text(tmp_path, read_paths, monkeypatch):
    path = tmp_path / "book.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        workbook.add_worksheet("notes").write(0, 0, "See the next sheet")
        sheet = workbook.add_worksheet("data")
        sheet.write(0, 0, "A title")
        sheet.write_row(2, 0, TABLE.columns)
        for row in range(3, 303):
            sheet.write_row(row, 0, ["007", 1.234567890123e-12, "NA", 3])
    with pytest.raises(InputError, match=r"'notes', 'data'\. Choose one with --sheet"):
        read_paths(path, requirements=ALL_NUMBERS)
    for read_options in ({}, {"sheet": "data", "decimal": ","}):
        assert (
            read_paths(path, **read_options).rows()
            == [("007", 1.234567890123e-12, None, "3")] * 300
        )
    monkeypatch.setitem(sys.modules, "fastexcel", None)
    with pytest.raises(MissingExtraError, match=r"adframe\[excel\]"):
        read_paths(path)


@pytest.mark.slow
def test_read_table_arbitrary_text_returns_table_or_input_error(read_content):
    tokens = st.sampled_from([*',,;\t|\n\n\r" #-\0', "a", "b", "1", "2.5", "NA", "sep=", "Total"])

    @settings(max_examples=150, deadline=None, derandomize=True, database=None)
    @given(st.lists(tokens, max_size=30).map("".join), st.sampled_from([None, True, False]))
    def check_text(text, header):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", AdframeWarning)
            try:
                table = read_content(text, ALL_NUMBERS, header=header)
            except InputError:
                return
        assert table is None or pl.String not in table.dtypes

    check_text()
