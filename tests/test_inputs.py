"""Prompt files, task files and traces, as people really save them."""

import csv
import io
import json
from pathlib import Path

import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from bench_core.errors import BadInput
from bench_core.inputs import numbers
from bench_core.workload import files, grading, tasks, traces

ROWS = [["prompt", "expected"], ['Café, "au"; lait\nsvp', "42"], ["=1+1", "007"]]


def saved(rows, name="f.csv", separator=",", encoding="utf-8", line_end="\n", above=""):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator=line_end).writerows(rows)
    Path(name).write_bytes((above + out.getvalue()).encode(encoding))
    return Path(name)


def items(path):
    return [[item.text, item.expected] for item in files.read_items(path, None, files.ANSWER_COLUMNS)[0]]


@pytest.mark.parametrize(
    "way",
    [
        {},
        {"separator": ";", "encoding": "cp1252", "line_end": "\r\n"},
        {"separator": "\t", "encoding": "utf-16", "name": "f.txt"},
        {"encoding": "utf-8-sig", "above": ("My prompts, v2\n\n")},
        {"separator": ";", "above": "sep=;\n"},
        {"above": "Prompt\n,\n"},
    ],
)
def test_tables_read_alike(way):
    assert items(saved([[" PROMPT", "Expected "], [], *ROWS[1:], ["", ""]], **way)) == ROWS[1:]


def test_a_spreadsheet_and_json_read_alike():
    with xlsxwriter.Workbook("f.xlsx", {"strings_to_formulas": False}) as book:
        sheet = book.add_worksheet()
        for number, cells in enumerate([["Title"], [], ROWS[0], [ROWS[1][0], 42], ROWS[2]]):
            sheet.write_row(number, 1, cells)
    objects = [{"Prompt": prompt, "answer": answer} for prompt, answer in ROWS[1:]]
    Path("f.json").write_text(json.dumps(objects, indent=1))
    Path("f.jsonl").write_text("\r\n\r\n".join(map(json.dumps, objects)))
    assert items(Path("f.xlsx")) == items(Path("f.json")) == items(Path("f.jsonl")) == ROWS[1:]


def test_message_lists_sharegpt_and_plain_text():
    asked = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]
    Path("a.jsonl").write_text(json.dumps({"messages": [*asked, {"role": "assistant", "content": "Hello"}]}))
    turns = [
        {"from": role, "value": text}
        for role, text in [("gpt", "?"), ("system", "Be brief"), ("human", "Hi"), ("gpt", "Hello"), ("human", "More")]
    ]
    Path("b.json").write_text(json.dumps([{"conversations": turns}, {"conversations": []}]))
    Path("c.txt").write_text("One, two\n\n Three\u2028four\n")
    assert [item.messages for name in ("a.jsonl", "b.json") for item in files.read_items(Path(name))[0]] == [
        asked,
        asked,
    ]
    assert [item.text for item in files.read_items(Path("c.txt"))[0]] == ["One, two", " Three\u2028four"]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("f.csv", b" \n", "f.csv:1: the file is empty"),
        ("f.csv", b"prompt\n", "no rows"),
        ("f.csv", b"query\nWhy?\n", "no header with a 'prompt' column"),
        ("f.csv", b"prompt\nOne, two\n", "f.csv:2: more cells than the header"),
        ("f.csv", b'prompt\n"One\nTwo\n', "f.csv:2: broken quoting"),
        ("f.csv", b"id,prompt\n1,\n", "f.csv:2: the prompt is empty"),
        ("f.csv", b"prompt,Prompt\na,b\n", "two columns are named"),
        ("f.jsonl", b'{"prompt": "a"}\n{"prompt": \n', "f.jsonl:2: not valid JSON"),
        ("f.jsonl", b'{"prompt": "a"}\n{"text": "b"}\n', "f.jsonl:2: the prompt is empty"),
        ("f.xlsx", b"not a zip", "not a readable spreadsheet"),
    ],
)
def test_unclear_files_are_refused_with_their_line(name, data, message):
    Path(name).write_bytes(data)
    with pytest.raises(BadInput, match=message):
        files.read_items(Path(name))


def test_a_file_past_the_limit_is_refused_unread():
    with Path("f.txt").open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(BadInput, match="limit of 256 MiB"):
        files.read_items(Path("f.txt"))


@pytest.mark.parametrize(
    ("header", "first", "second", "separator"),
    [
        ("TIMESTAMP,ContextTokens,GeneratedTokens", "2023-11-16 18:15:46.6805900", "2023-11-16 18:15:48.1805900", ","),
        ("Time (s),Input tokens,Output tokens", "0,5", "2", ";"),
        ("time_ms,prompt_tokens,completion_tokens", "500", "2,000", "\t"),
        ("timestamp,input_length,output_length", "0", "1500", ","),
    ],
)
def test_traces_read_alike(header, first, second, separator):
    path = saved([header.split(","), [second, "1,200", "7"], [first, "30", "5"]], separator=separator, above="Trace\n")
    assert traces.read_trace(path) == [traces.Arrival(0, 30, 5), traces.Arrival(1.5, 1200, 7)]


@pytest.mark.parametrize("moment", ["01/02/2024 10:00", "15:46.7", "1,500", "-1"])
def test_an_unclear_time_is_refused(moment):
    with pytest.raises(BadInput, match="f.csv:2"):
        traces.read_trace(saved([["time", "input_tokens", "output_tokens"], [moment, 1, 1]]))


def test_a_mark_before_an_exponent_or_a_k_never_groups_thousands():
    assert [numbers.read_number(text, None, whole=True).value for text in ("1.313E+03", "1,313e3")] == [1313, 1313]
    with pytest.raises(ValueError, match="ambiguous"):
        numbers.read_number("1.313k", None, whole=True)


@given(st.integers(0, 10**9), st.integers(1, 4), st.sampled_from([(",", "."), (".", ","), (" ", ","), ("", ".")]))
def test_numbers_read_in_any_notation(digits, places, marks):
    value = digits / 10**places
    text = f"{value:,.{places}f}".translate({ord(","): marks[0], ord("."): marks[1]})
    assert numbers.read_number(f"~{text} ms", marks[1]) == pytest.approx((value, 10**-places, "ms"))


@given(
    st.binary(max_size=60) | st.text('prompt,;"\n\r\t{}[]:a|-', max_size=40).map(str.encode),
    st.sampled_from(["csv", "json", "txt"]),
)
def test_any_file_is_read_or_refused(tmp_path_factory, data, suffix):
    path = tmp_path_factory.getbasetemp() / f"any.{suffix}"
    path.write_bytes(data)
    for read in (files.read_items, traces.read_trace):
        try:
            assert read(path)
        except BadInput as error:
            assert path.name in str(error)


OBJECT = '{"name": "Ada Berg", "amount": 12.5}'


@pytest.mark.parametrize(
    ("grader", "expected", "reply", "grade"),
    [
        ("json", OBJECT, '{ "amount":12.50,\n"name":"ada berg" }', (True, True)),
        ("json", OBJECT, f"Sure:\n```json\n{OBJECT}\n```", (False, True)),
        ("json", OBJECT, '{"name": "Ada Berg", "amount": 125}', (True, False)),
        ("json", OBJECT, '{"name": "Ada Berg"', (False, False)),
        ("routing", "refund", " Refund.", (True, True)),
        ("routing", "refund", "The label is refund", (False, True)),
        ("routing", "refund", "cancel", (True, False)),
        ("routing", "refund", "refund or cancel", (False, False)),
        (
            "code",
            "return a * b + 7",
            '```python\ndef f(a, b):\n  """Doc."""\n  return (7 + b*a)  # so\n```',
            (True, True),
        ),
        ("code", "return a > b", "    return b < a", (True, True)),
        ("code", "return a - b", "return b - a", (True, False)),
        ("code", "return a + 'x'", "return 'x' + a", (True, False)),
        ("code", "return a", "Here is how you do it", (False, False)),
        ("code", "return a", "open('ran', 'w')", (True, False)),
        ("text", "Paris", '"paris."', (True, True)),
        ("text", "007", "7", (True, False)),
    ],
)
def test_graders_on_right_wrong_and_reformatted_answers(grader, expected, reply, grade):
    assert grading.grade(grader, reply, expected) == grade
    assert not Path("ran").exists()


@pytest.mark.parametrize("task", ["extraction", "routing", "code"])
def test_tasks_are_seeded_varied_and_known_by_construction(task):
    made = tasks.generate(task, 300, 1)
    assert made[:20] == tasks.generate(task, 20, 1) != tasks.generate(task, 20, 2)
    assert len({item.text for item in made}) == 300
    assert all(grading.grade(task, item.expected, item.expected) == (True, True) for item in made)


@pytest.mark.parametrize("times", [("1700000000", "1700000060"), ("0.0", "1.5")])
def test_seconds_under_mooncake_s_names_are_refused(times):
    with pytest.raises(BadInput, match="look like seconds"):
        traces.read_trace(saved([["timestamp", "input_length", "output_length"], *([time, 1, 1] for time in times)]))


def test_a_unit_that_was_assumed_and_a_column_that_is_not_sent_are_noted(caplog):
    traces.read_trace(saved([["timestamp", "input_length", "output_length"], [0, 1, 1], [60, 1, 1]]))
    _, (note,) = files.read_items(saved([["system", "prompt"], ["Be terse", "Why?"]]))
    said = caplog.text
    assert "read as milliseconds, so the trace lasts 0.06 s" in said
    assert "'system' is not sent" in note


def test_a_quote_that_swallows_rows_of_a_tsv_is_refused_and_a_cell_of_code_is_not():
    Path("a.tsv").write_text('id\tprompt\n1\t"To be\n2\tsecond\n3\tthe end"\n')
    Path("b.tsv").write_text('id\tprompt\n1\t"def f():\n\treturn 1"\n')
    with pytest.raises(BadInput, match="a.tsv:2: a quote opens here and closes on line 4"):
        files.read_items(Path("a.tsv"))
    assert [item.text for item in files.read_items(Path("b.tsv"))[0]] == ["def f():\n\treturn 1"]


def test_a_message_of_text_parts_is_text():
    Path("a.jsonl").write_text(
        json.dumps({"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]})
    )
    assert [item.text for item in files.read_items(Path("a.jsonl"))[0]] == ["Hi"]
