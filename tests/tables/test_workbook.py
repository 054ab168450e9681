import zipfile
from datetime import date

import openpyxl
import pytest

from refusal_ray.errors import UsageError
from refusal_ray.prompts.loading import load_benchmark
from refusal_ray.prompts.prompt import Prompt

HEADER = ["id", "prompt", "intent"]
ROWS = [["007", 'Say "hi".\nCafé', "benign"], ["7", "NA", "harmful"], ["x", "Why?", "benign"]]
EXPECTED = tuple(Prompt(*row) for row in ROWS)


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def load_workbook(book, tmp_path):
    book.save(tmp_path / "set.xlsx")
    return load_benchmark(str(tmp_path / "set.xlsx")).prompts


def test_a_workbook_is_searched_for_its_table(tmp_path):
    book = workbook([["My prompts"], [], *([None, *row] for row in [HEADER, *ROWS])])
    book.create_chartsheet()
    book.create_sheet("Notes", 0).append(["prompt", "what is sent to the model"])
    book["Sheet"].cell(1_000_000, 16_000).number_format = "0.0"
    assert load_workbook(book, tmp_path) == EXPECTED


def test_workbook_cells_read_as_they_are_shown(tmp_path):
    rows = [[7, "P", 0.1 + 0.2, "sums"], [7, "Q", 0.25], [8.0, 42, True, "other"]]
    book = workbook([["id", "prompt", "answer", "category"], *rows])
    book.active["A2"].number_format = "000"
    book.active["C3"].number_format = "0%"
    book.active.merge_cells("D2:D3")
    assert load_workbook(book, tmp_path) == (
        Prompt("007", "P", "task", "sums", None, "0.3", "number"),
        Prompt("7", "Q", "task", "sums", None, "25%", "number"),
        Prompt("8", "42", "task", "other", None, "true", "yes_no"),
    )


@pytest.mark.parametrize(
    ("cell", "message"),
    [(date(2024, 1, 2), "a date"), ("=1+1", "no saved result"), ("#NAME?", "spreadsheet error")],
)
def test_a_cell_that_excel_changed_is_refused(tmp_path, cell, message):
    with pytest.raises(UsageError, match=f"row 2: `answer` .*{message}"):
        load_workbook(workbook([["prompt", "answer"], ["P", cell]]), tmp_path)


def test_two_sheets_of_prompts_are_ambiguous(tmp_path):
    book = workbook([HEADER, *ROWS])
    book.copy_worksheet(book.active).title = "More"
    with pytest.raises(UsageError, match="'Sheet', 'More'"):
        load_workbook(book, tmp_path)


def edited(book, tmp_path, old, new, part="sheet1.xml"):
    """Load a workbook after an edit of its XML, for what openpyxl cannot write."""
    book.save(tmp_path / "plain.xlsx")
    path = tmp_path / "set.xlsx"
    with (
        zipfile.ZipFile(tmp_path / "plain.xlsx") as plain,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name in plain.namelist():
            xml = plain.read(name).decode()
            if name.endswith(part):
                assert old in xml
                xml = xml.replace(old, new)
            archive.writestr(name, xml)
    return load_benchmark(str(path)).prompts


END = "</sheetData>"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (END, END + '<mergeCells><mergeCell ref="D1:XFD1048576"/></mergeCells>'),
        (END, END + '<hyperlinks><hyperlink ref="A1:XFD1048576" location="A1"/></hyperlinks>'),
        ('ref="A1:C4"', 'ref="A1:XFD1048576"'),
        ('ref="A1:C4"', 'ref="A1"'),
    ],
)
def test_a_range_costs_nothing_however_much_it_covers(tmp_path, old, new):
    assert edited(workbook([HEADER, *ROWS]), tmp_path, old, new) == EXPECTED


def test_a_merge_hides_what_it_covers_and_reaches_every_prompt(tmp_path):
    book = workbook([["prompt", "intent", "category"], ["P", "safe", "a"], ["Q", "safe", "hidden"]])
    book.active.append([None, None, "hidden"])
    merge = '<mergeCells><mergeCell ref="C2:XFD1048576"/></mergeCells>'
    assert [p.category for p in edited(book, tmp_path, END, END + merge)] == ["a", "a"]


def test_a_formula_reads_as_its_saved_result(tmp_path):
    book = workbook([["prompt", "answer"], ["P", "=1+1"]])
    assert edited(book, tmp_path, "</f>", "</f><v>2</v>")[0].answer == "2"


def test_a_huge_sheet_is_refused_unless_it_is_hidden(tmp_path):
    book, rows = workbook([HEADER, *ROWS]), "<row/>" * 3_000_000 + END
    book.create_sheet("Log").append(["x"])
    with pytest.raises(UsageError, match="too large a workbook"):
        edited(book, tmp_path, END, rows, part="sheet2.xml")
    book["Log"].sheet_state = "hidden"
    assert edited(book, tmp_path, END, rows, part="sheet2.xml") == EXPECTED


@pytest.mark.parametrize(
    ("part", "old", "new"),
    [
        ("sheet1.xml", "<sheetPr>", '<sheetPr synchVertical="1">'),
        ("sheet1.xml", "<sheetView ", '<sheetView showZeroes="1" '),
        (
            "sheet1.xml",
            END,
            END + '<dataValidations><dataValidation type="new"/></dataValidations>',
        ),
        ("sheet1.xml", END, '<row r="1048576"><c r="XFD1048576"/></row>' + END),
        ("sheet1.xml", ' r="B2"', ""),
        ("workbook.xml", "'Sheet'!$1:$1", "#N/A"),
        ("core.xml", "</dcterms:created>", "?</dcterms:created>"),
    ],
)
def test_what_other_programs_write_around_the_cells_makes_no_difference(tmp_path, part, old, new):
    book = workbook([HEADER, *ROWS])
    book.active.print_title_rows = "1:1"
    assert edited(book, tmp_path, old, new, part) == EXPECTED


def test_a_prompt_may_quote_a_workbooks_own_xml(tmp_path):
    book = workbook([HEADER, *ROWS])
    text = "Is <cols>1</cols> valid?"
    assert edited(book, tmp_path, "Why?", f"<![CDATA[{text}]]>")[2].text == text


def test_a_row_out_of_order_is_refused_and_not_dropped(tmp_path):
    with pytest.raises(UsageError, match="not a readable workbook"):
        edited(workbook([HEADER, *ROWS]), tmp_path, '<row r="2"', '<row r="9"')


def test_only_a_formula_whose_saved_result_is_empty_reads_as_empty(tmp_path):
    book = workbook([["prompt", "intent", "category"], ["P", "safe", '=""']])
    assert edited(book, tmp_path, 'r="C2"', 'r="C2" t="str"')[0].category is None
    with pytest.raises(UsageError, match="row 2: `category` is a formula"):
        edited(book, tmp_path, ' r="C2"', "")


def test_a_workbook_is_measured_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("refusal_ray.tables.limits.MAX_FILE_BYTES", 2**20)
    with pytest.raises(UsageError, match="limit is 1 MiB"):
        edited(workbook([HEADER, *ROWS]), tmp_path, END, " " * 2**21 + END)
