"""Files as people save them give the same examples, or a message that names the cause."""

import csv
import gzip
import io
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness.data.loading import load_task, read_unlabelled
from harness.data.readers.text import MAX_FIELD_CHARACTERS, text_file
from harness.data.source import DataSource
from harness.data.summary import summarise
from harness.data.task import FileFormat, Task
from harness.errors import InputError

HEADER = ["text", "label"]
ROWS = [
    ["A café, and a good one too", "1.5"],
    ['She said "no"; he left the room', "0.25"],
    ["NA", "3"],
    ["null", "4.75"],
    ["None", "2"],
    ["two lines\nof text in one cell", "1"],
]
RECORDS = [{"text": text, "label": float(label)} for text, label in ROWS]
COLUMNS = {key: [record[key] for record in RECORDS] for key in HEADER}
seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=80, suppress_health_check=list(HealthCheck)
)


def delimited(rows=(HEADER, *ROWS), **options):
    stream = io.StringIO()
    csv.writer(stream, **{"lineterminator": "\n", **options}).writerows(rows)
    return stream.getvalue()


def workbook(**sheets):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(stream)
    return stream.getvalue()


def parquet(table):
    stream = io.BytesIO()
    pq.write_table(table, stream)
    return stream.getvalue()


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.txt"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def show(path, text=None, label=None, kind=None, **format):
    return summarise(str(path), text, label, kind, FileFormat(**format))


def whole(path, **keys):
    return load_task(Task(train=str(path), dev=str(path), **keys), DataSource(None)).splits["train"]


FORMS = {
    "commas": delimited(),
    "tabs": delimited(delimiter="\t"),
    "pipes": delimited(delimiter="|"),
    "decimal commas": delimited([HEADER, *([t, x.replace(".", ",")] for t, x in ROWS)], delimiter=";"),
    "all quoted": delimited(quoting=csv.QUOTE_ALL),
    "single quotes": delimited(quoting=csv.QUOTE_ALL, quotechar="'"),
    "backslashes": delimited(quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"),
    "crlf": delimited().replace("\n", "\r\n"),
    "cr": delimited().replace("\n", "\r"),
    **{charset: delimited().encode(charset) for charset in ("utf-8-sig", "utf-16", "utf-32", "cp1252")},
    "gzip": gzip.compress(delimited().encode()),
    "title": "Survey of 2024, final\n\n" + delimited(),
    "title like a name": "Text\n\n" + delimited(),
    "title as wide as the table": "Survey, May 2024\n\n" + delimited([["Remark", "Mark"], *ROWS]),
    "a gap after every row": delimited([["Remark", "Mark"], *ROWS], lineterminator="\r\r\n"),
    "separator line": "sep=;\n" + delimited(delimiter=";"),
    "blank rows": delimited([HEADER, [], *ROWS[:2], ["", ""], *ROWS[2:], []]),
    "footer": delimited() + "End of export\n",
    "no header": delimited(ROWS),
    "capitals": delimited([[" TEXT", "Label "], *ROWS]),
    "unfamiliar names": delimited([["What did you think of it?", "Mark"], *ROWS]),
    "label first": delimited(row[::-1] for row in (HEADER, *ROWS)),
    "index column": delimited([["", *HEADER], *([i, *row] for i, row in enumerate(ROWS))]),
    "trailing separator": delimited([HEADER, *([*row, ""] for row in ROWS)]),
    "joined files": delimited([HEADER, *ROWS[:3], HEADER, *ROWS[3:]]),
    "jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "json": json.dumps(RECORDS, indent=1),
    "json under a key": json.dumps({"version": 1, "data": RECORDS}),
    "json columns": json.dumps(COLUMNS),
    "json by index": json.dumps({key: dict(enumerate(values)) for key, values in COLUMNS.items()}),
    "json split": json.dumps({"columns": HEADER, "data": ROWS}),
    "parquet": parquet(pa.table(COLUMNS)),
    "parquet gzip": gzip.compress(parquet(pa.table(COLUMNS))),
    "excel": workbook(
        about=[["Made in May"]], data=[["Title"], [], HEADER, *([*r.values()] for r in RECORDS)]
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_examples(save, form):
    examples = whole(save(FORMS[form]))
    assert examples.table["text_a"].to_pylist() == COLUMNS["text"]
    assert examples.labels.tolist() == COLUMNS["label"]
    assert examples.digest == whole(save(delimited(), "plain.csv")).digest


REFUSALS = {
    "empty": ("", "is empty"),
    "header only": ("text,label\n", "no examples"),
    "binary": (b"\x89PNG\0\0\0\0\0\0", "not a text"),
    "cut inside a character": ("text,label\ncafé,1\ncafé".encode()[:-1], "not valid text.*format.charset"),
    "cut gzip": (gzip.compress(delimited().encode())[:-12], "damaged gzip"),
    "cut parquet": (parquet(pa.table(COLUMNS))[:-20], "not a whole Parquet"),
    "cut workbook": (workbook(data=ROWS)[:-200], "workbook"),
    "two sheets": (workbook(a=ROWS, b=ROWS), "format.sheet"),
    "other script": (delimited([HEADER, ["映画、", 1]]).encode("shift_jis"), "format.charset"),
    "utf-16 with no mark": (delimited([HEADER, ["good", 1]]).encode("utf-16-le"), "format.charset"),
    "bare comma": ("text,label\ngood,1\nbad, very bad,0\nfine,1\n", "line 3: the row has 3 fields"),
    "open quote": ('text,label\n"a, b",1\n"c, d,0\n"e, f",1\n', "line 3: a quoted field"),
    "quotes either way": ('text\tlabel\n"So it goes\t1\nhe said"\t0\nfine\t1\n', "line 2.*format.quoting"),
    "a lone closing quote": ('text\tlabel\n"So it goes\t1\n"\t0\nfine\t1\n', "line 2.*format.quoting"),
    "thousands or decimals": ("text;label\ngood;1,250\nbad;2,500\n", "line 2.*format.decimal"),
    "both marks": ("text;label\ngood;1.5\nbad;2,5\n", "line 3.*format.decimal"),
    "word among numbers": ("text,label\na,1\nb,2\nc,tree\nd,3\n", "line 4: the label 'tree'"),
    "many whole numbers": (delimited([["text", "x"], *(["a b", 3 * (i % 30)] for i in range(60))]), "'kind'"),
    "text as label": (delimited([HEADER, *([f"t{i}", f"w{i}"] for i in range(30))]), "too many for classes"),
    "two labels": ("text,score,rating\ngood,1,2\nbad,0,1\n", "'score', 'rating'.*'label'"),
    "three texts": ("a,b,c,label\n" + "it is a long old text," * 3 + "1\n", "'a', 'b', 'c'.*'text'"),
    "no text": ("x,label\n1,0\n2,1\n", "looks like text"),
    "header or not": ("apple,fruit\ncarrot,root\n", "format.header"),
    "repeated column": ("text,label,label\ngood,1,0\n", "several columns called 'label'"),
    "bad json line": ('{"text": "a", "label": 1}\n{"text": "b",\n', "line 2: not valid JSON"),
    "repeated key": ('[{"text": "a", "label": 1, "label": 0}]', "'label' has two values"),
    "deep json": ("[" * 100_000, "nested too deeply"),
    "list of labels": ('[{"text": "a", "label": [1, 2]}]', "holds lists"),
    "two fasttext labels": ("__label__a __label__b text\n", "line 1: the row has 2 labels"),
    "long field": ("text,label\na,0\n" + "x" * (MAX_FIELD_CHARACTERS + 1) + ",1\n", "line 3.*limit"),
    "long json field": (json.dumps([{"text": "x" * (MAX_FIELD_CHARACTERS + 1)}]), "record 1.*limit"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_names_the_file_and_the_cause(save, case):
    content, message = REFUSALS[case]
    with pytest.raises(InputError, match=rf"data\.txt.*{message}"):
        show(save(content))


@pytest.mark.parametrize(
    ("case", "keys", "rows", "first"),
    [
        ("two sheets", {"sheet": "B"}, 6, (ROWS[0][0], 1.5)),
        ("other script", {"charset": "shift_jis"}, 1, ("映画、", "1")),
        ("utf-16 with no mark", {"charset": "utf-16-le"}, 1, ("good", "1")),
        ("quotes either way", {"quoting": False}, 3, ('"So it goes', "1")),
        ("quotes either way", {"quoting": True}, 2, ("So it goes\t1\nhe said", "0")),
        ("thousands or decimals", {"decimal": ","}, 2, ("good", 1.25)),
        ("thousands or decimals", {"decimal": "."}, 2, ("good", "1250")),
        ("word among numbers", {"kind": "classification"}, 4, ("a", "1")),
        ("many whole numbers", {"kind": "regression"}, 60, ("a b", 0.0)),
        ("two labels", {"label": "RATING"}, 2, ("good", "2")),
        ("three texts", {"text": ["B"]}, 1, ("it is a long old text", "1")),
        ("header or not", {"header": False, "text": ["1"]}, 2, ("apple", "fruit")),
    ],
)
def test_the_key_that_a_refusal_names_settles_it(save, case, keys, rows, first):
    summary = show(save(REFUSALS[case][0]), **keys)
    assert (summary["rows"], summary["head"][0]["text_a"], summary["head"][0]["label"]) == (rows, *first)


def test_literal_quotes_swallow_no_rows(save):
    texts = ['"It opens', 'He said "so" then', '"Well," she said', "plain"]
    path = save("text\tlabel\n" + "".join(f"{text}\t{i % 2}\n" for i, text in enumerate(texts)))
    assert whole(path).table["text_a"].to_pylist() == texts


def test_skipped_rows_are_counted_with_their_lines(save):
    summary = show(save('text,label\n"two\nlines",1\n,0\n\nno label,\nunknown,NA\nfine,0\n'))
    assert (summary["rows"], summary["skipped"]) == (2, 3)
    assert summary["notes"] == [
        "data.txt: skipped 2 rows with no label (line 6, 7).",
        "data.txt: skipped 1 row with an empty text (line 4).",
    ]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ("1 1.0 10 2", {"1": 2, "2": 1, "10": 1}),
        ("-1 1 0", {"-1": 1, "0": 1, "1": 1}),
        ("+ - +", {"+": 2, "-": 1}),
        ("yes - no", {"no": 1, "yes": 1}),
        ("None mild None", {"mild": 1, "None": 2}),
        ("YES yes yes no", {"no": 1, "yes": 3}),
        ("caf\u00e9 caf\u00e9 cafe\u0301 tea", {"caf\u00e9": 3, "tea": 1}),
    ],
)
def test_what_makes_a_class(save, cells, labels):
    summary = show(save(delimited([HEADER, *(["some words", cell] for cell in cells.split())])))
    assert list(summary["labels"].items()) == list(labels.items())


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        ("Yes yes no", "one class"),
        ("yes yes. no", "different classes"),
        ("0 1 2 -1", "-1 is read as a class"),
    ],
)
def test_doubtful_labels_are_pointed_out(save, cells, note):
    summary = show(save(delimited([HEADER, *(["some words", cell] for cell in cells.split())])))
    assert note in summary["notes"][0]


def test_a_class_called_like_a_column_is_not_a_header(save):
    rows = [
        ["What time is it now?", "question"],
        ["I liked it a lot", "review"],
        ["Who is that?", "question"],
    ]
    assert show(save(delimited(rows)))["labels"] == {"question": 2, "review": 1}


def test_fasttext(save):
    summary = show(save("__label__good a fine, warm film\n__label__bad\tdull\nunlabelled\n"))
    assert (summary["labels"], summary["skipped"]) == ({"bad": 1, "good": 1}, 1)
    assert summary["head"][0]["text_a"] == "a fine, warm film"


def test_parquet_metadata_names_the_classes_and_hides_minus_one(save):
    features = {"info": {"features": {"label": {"names": ["no", "yes"]}}}}
    table = pa.table(
        {"text": list("abc"), "label": [1, -1, 0]}, metadata={"huggingface": json.dumps(features)}
    )
    summary = show(save(parquet(table)))
    assert (summary["labels"], summary["skipped"]) == ({"no": 1, "yes": 1}, 1)


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("text,label\na,oops\n,1\nc,\n", ["a", "", "c"]),
        ("text\nWell, yes\nOh, no\n", ["Well, yes", "Oh, no"]),
        (
            "It was a fine day\nRain, then sun\nNothing to add\n",
            ["It was a fine day", "Rain, then sun", "Nothing to add"],
        ),
    ],
)
def test_a_file_to_predict_keeps_every_row(save, content, texts):
    examples = read_unlabelled(save(content), pairs=False)
    assert examples.table["text_a"].to_pylist() == texts
    assert np.isnan(examples.labels).all()


def test_a_file_to_predict_must_match_the_task(save):
    with pytest.raises(InputError, match="reads pairs"):
        read_unlabelled(save("text\nOnly one text in this row\n"), pairs=True)


TEXTS = st.lists(st.text("ab é\"',;|\t\n\\", min_size=1).map(str.strip).filter(bool), min_size=2, max_size=8)


@seeded
@given(
    texts=TEXTS,
    separator=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    end=st.sampled_from(["\n", "\r\n"]),
    charset=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_csv_reads_back_exactly(save, texts, separator, quoting, end, charset):
    rows = [HEADER, *([text, index % 2] for index, text in enumerate(texts))]
    path = save(delimited(rows, delimiter=separator, quoting=quoting, lineterminator=end).encode(charset))
    try:
        examples = whole(path)
    except InputError as error:
        assert "format.quoting" in str(error)
        examples = whole(path, format={"quoting": True})
    assert examples.table["text_a"].to_pylist() == texts


@seeded
@given(texts=st.lists(st.text('ab ",', min_size=1).map(str.strip).filter(bool), min_size=2, max_size=8))
def test_unquoted_tabs_never_lose_a_row_silently(save, texts):
    path = save("text\tlabel\n" + "".join(f"{text}\t{index % 2}\n" for index, text in enumerate(texts)))
    try:
        summary = show(path)
    except InputError as error:
        assert "format.quoting" in str(error) or "skipped" in str(error)
        summary = show(path, quoting=False)
    assert summary["rows"] + summary["skipped"] == len(texts)


@settings(seeded, max_examples=300)
@given(
    form=st.sampled_from(sorted(FORMS)),
    place=st.floats(0, 1),
    cut=st.integers(0, 400),
    junk=st.binary(max_size=4),
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(save, form, place, cut, junk):
    content = FORMS[form].encode() if isinstance(FORMS[form], str) else FORMS[form]
    start = int(place * len(content))
    try:
        assert show(save(content[:start] + junk + content[start + cut :]))["rows"] > 0
    except InputError as error:
        assert "data.txt" in str(error)


def test_a_guessed_encoding_shows_words_so_that_a_wrong_guess_is_seen(save):
    assert "read as cp1252: 'café'" in show(save(delimited().encode("cp1252")))["notes"][0]
    path = save(delimited([HEADER, ["фильм", 1]]).encode("cp1251"))
    assert "'ôèëüì'" in show(path)["notes"][0]
    assert "format.charset" in show(path)["notes"][0]
    assert (show(path, charset="cp1251")["head"][0]["text_a"], show(path, charset="cp1251")["notes"]) == (
        "фильм",
        [],
    )


@seeded
@given(texts=st.lists(st.text("aé—“😀中ф½°™€…!#", min_size=1, max_size=8), min_size=2, max_size=5))
def test_valid_utf8_is_never_taken_for_cp1252(save, texts):
    path = save(delimited([HEADER, *([text, index % 2] for index, text in enumerate(texts))]))
    assert whole(path).table["text_a"].to_pylist() == texts


@pytest.mark.parametrize("charset", ["utf-8", "cp1252"])
def test_the_whole_file_decides_the_encoding(save, charset):
    rows = [HEADER, *(["plain words " * 50, index % 2] for index in range(1000)), ["a café", 1]]
    assert whole(save(delimited(rows).encode(charset))).table["text_a"][-1].as_py() == "a café"


def test_an_ascii_file_gets_no_note_on_its_encoding(save):
    assert show(save("text,label\ngood,1\nbad,0\n"))["notes"] == []


@pytest.mark.parametrize(
    ("charset", "message"), [("utf-8", "not valid utf-8"), ("hex", "not a text encoding")]
)
def test_a_named_encoding_that_does_not_fit_is_refused(save, charset, message):
    with pytest.raises(InputError, match=message):
        show(save(delimited().encode("cp1252")), charset=charset)


@pytest.mark.parametrize("charset", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["\x1b[32mgood\x1b[0m", "a\x01b", "50%\b\b\b", "\x1f😀"])
def test_control_characters_do_not_make_a_file_binary(save, text, charset):
    path = save(f"{text}\n{text}\n".encode(charset))
    assert list(text_file(path, None)[0].lines()) == [f"{text}\n"] * 2
