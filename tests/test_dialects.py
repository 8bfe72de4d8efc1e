"""Replies as other servers word them. Times are in milliseconds."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import delta, sse, usage

from bench_core import apis, metrics
from bench_core.apis.model_names import is_same_model
from bench_core.apis.reply import Prompt
from bench_core.apis.usage import Usage, reconciled
from bench_core.record.schema import Request
from bench_core.worker.operations.completion import Completion, is_degenerate

WHERE = {"request": 0, "point": "", "target": "", "attempt": 1, "block": 0, "repeat": 0, "worker": 0}


def read(events, api="chat", **asked):
    """One event every 10 ms, from 100."""
    reply = Completion(apis.named(api))
    reply.begin(200, {"content-type": "text/event-stream"}, 0)
    for number, event in enumerate(events):
        reply.feed(sse(event), 0.1 + 0.01 * number)
    reply.end(9)
    row = Request(phase="measured", status="lost", sent_s=0, **WHERE, **asked)
    reply.record(row)
    return row, reply


def ending(tokens=40, prompt=500, finish="stop", **more):
    return [delta(finish=finish), usage(tokens, prompt, **more)]


ANSWER = [delta(" word")] * 10


@pytest.mark.parametrize(
    "thought",
    [
        delta([{"type": "thinking", "thinking": [{"type": "text", "text": " hmm"}]}]),
        delta([{"type": "reasoning", "text": " hmm"}]),
        delta(thinking=" hmm"),
        delta(reasoning={"text": " hmm"}),
    ],
)
def test_reasoning_in_parts_or_under_another_name_is_timed(thought):
    row, _ = read([*[thought] * 30, *ANSWER, *ending()])
    assert 1 / metrics.tpot_of(row) == pytest.approx(100)
    assert (row.ttft_s, row.first_answer_s) == pytest.approx((0.1, 0.4))
    assert row.unexplained_tokens is None


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        (["<seed:think>"], ["</seed:think>"]),
        (
            ["<|channel|>", "analysis", "<|message|>"],
            ["<|end|>", "<|start|>", "assistant", "<|channel|>", "final", "<|message|>"],
        ),
        (["analysis"], ["assistant", "final"]),
        ([], ["[/THINK]"]),
    ],
)
def test_reasoning_between_a_models_marks_is_no_answer(opening, closing):
    thoughts = [*opening, *[" hmm"] * (30 - len(opening) - len(closing)), *closing]
    row, reply = read([*map(delta, thoughts), *ANSWER, *ending()])
    assert (row.first_answer_s, row.reasoning_tokens) == (pytest.approx(0.4), 30)
    assert reply.answer()[0] == " word" * 10


@pytest.mark.parametrize("text", ["<b>Yes</b> it is", "Write <think> and then </think> here", "analysis shows it"])
def test_markup_in_an_answer_stays_an_answer(text):
    row, reply = read([delta(text), *ending()])
    assert (reply.answer()[0], row.reasoning_tokens) == (text, None)


def completed(tokens=40):
    return {"type": "response.completed", "response": {"usage": {"output_tokens": tokens, "input_tokens": 9}}}


@pytest.mark.parametrize("kind", ["response.reasoning.delta", "response.thinking_text.delta"])
def test_responses_times_reasoning_of_any_name(kind):
    text = {"type": "response.output_text.delta", "delta": " word"}
    row, _ = read([*[{"type": kind, "delta": " hmm"}] * 30, *[text] * 10, completed()], "responses")
    assert (row.ttft_s, row.first_answer_s) == pytest.approx((0.1, 0.4))


def test_text_in_a_field_that_we_do_not_know_is_named_and_a_constant_is_not():
    row, _ = read([delta(draft="a", channel="x"), delta(draft="b", channel="x"), *ANSWER, *ending(10)])
    assert row.unread_field == "draft"
    assert read([delta(channel="x"), delta(channel="x"), *ANSWER, *ending(10)])[0].unread_field is None


@pytest.mark.parametrize("reason", ["interrupted", "RECITATION", "cancelled"])
def test_a_finish_reason_that_is_no_natural_end_is_a_failure(reason):
    row, _ = read([*ANSWER[:5], *ending(5, finish=reason)])
    assert row.status == "error_event"
    assert reason in row.error


@pytest.mark.parametrize(("reason", "known"), [("eos", "stop"), ("STOP", "stop"), ("MAX_TOKENS", "length")])
def test_natural_ends_have_many_names(reason, known):
    row, _ = read([*ANSWER, *ending(10, finish=reason)])
    assert (row.status, row.finish_reason) == ("ok", known)


def test_a_response_that_was_cancelled_is_a_failure():
    end = {"type": "response.completed", "response": {"status": "cancelled"}}
    assert read([{"type": "response.output_text.delta", "delta": "a"}, end], "responses")[0].status == "error_event"


@pytest.mark.parametrize(
    ("said", "asked", "counts"),
    [
        ({"input": 51, "cached": 449}, 500, (500, 20, 449)),  # left out of the input
        ({"input": 400, "cached": 100}, 500, (500, 20, 100)),
        ({"input": 51, "cached": 449, "total": 520}, None, (500, 20, 449)),
        ({"input": 500, "cached": 449, "total": 969}, 500, (500, 20, 449)),  # added into the total
        ({"input": 949, "cached": 449}, 500, (500, 20, 449)),  # added twice by a gateway
        ({"input": 500, "cached": 900}, 500, (500, 20, None)),
        ({"input": 500, "cached": 900}, None, (None, 20, None)),
    ],
)
def test_cached_tokens_are_reconciled_or_null_with_the_cause(said, asked, counts):
    found = reconciled(Usage(output=20, **said), asked)
    assert (found.input, found.output, found.cached) == counts
    assert (found.conflict is None) == (counts[2] is not None)


@given(*[st.none() | st.integers(0, 2000)] * 6)
def test_reconciled_counts_can_always_be_true(prompt, total, cached, written, asked, words):
    found = reconciled(Usage(input=prompt, output=20, total=total, cached=cached, written=written), asked, words)
    assert not found.input or (found.cached or 0) + (found.written or 0) <= found.input


def piece(name=None, arguments=None, **keys):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **keys}])


A, B = '{"x": 1}', '{"y": 2}'


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("f", A, index=0, id="a"), piece("g", B, index=0, id="b")],
        [piece("f", A[:4], id="a"), piece(None, A[4:]), piece("g", B[:4], id="b"), piece(None, B[4:])],
        [piece("f", A[:4], index=0, id="a"), piece("f", A[4:], index=0, id="a"), piece("g", B, index=1, id="b")],
        [piece("f", A[:4], index=0), piece(None, A, index=0), piece("g", json.loads(B), index=1)],
        [piece("f", A), piece("g", B)],
    ],
)
def test_tool_calls_are_whole_however_they_were_streamed(pieces):
    calls = read([*pieces, *ending(finish="tool_calls")])[1].message()["tool_calls"]
    assert [tuple(call["function"].values()) for call in calls] == [("f", A), ("g", B)]
    assert len({call["id"] for call in calls}) == 2


def sent_back(events, api):
    message = read(events, api)[1].message()
    return apis.named(api).content(Prompt([{"role": "user", "content": "Hi"}, message], keeps_reasoning=True))


def test_signed_and_redacted_thinking_goes_back_unchanged():
    def block(index, **fields):
        return {"type": "content_block_delta", "index": index, "delta": fields}

    redacted = {"type": "redacted_thinking", "data": "xyz"}
    events = [block(0, thinking="one"), block(0, signature="s1")]
    events += [{"type": "content_block_start", "index": 1, "content_block": redacted}]
    events += [block(2, signature="s2"), block(3, text="Yes")]
    first, second = ({"type": "thinking", "thinking": t, "signature": s} for t, s in [("one", "s1"), ("", "s2")])
    assert sent_back(events, "messages")["messages"][1]["content"][:3] == [first, redacted, second]


def test_an_encrypted_reasoning_item_goes_back_with_its_id():
    item = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "xyz"}
    events = [{"type": "response.output_item.done", "item": item}, {"type": "response.output_text.delta", "delta": "a"}]
    body = sent_back([*events, completed()], "responses")
    assert body["input"][1] == item
    assert body["include"] == ["reasoning.encrypted_content"]


def test_a_gateways_reasoning_details_and_a_calls_signature_go_back():
    parts = [
        {"type": "reasoning.text", "index": 0, "text": "a"},
        {"type": "reasoning.text", "index": 0, "text": "b", "signature": "s"},
    ]
    events = [*(delta(reasoning_details=[part]) for part in parts), piece("f", A, id="a", extra_content={"sig": 1})]
    message = sent_back(events, "chat")["messages"][1]
    assert message["reasoning_details"] == [parts[1] | {"text": "ab"}]
    assert message["tool_calls"][0]["extra_content"] == {"sig": 1}


@pytest.mark.parametrize(
    "function", [{"name": "f"}, {"name": "f", "parameters": {}}, {"name": "f", "parameters": None}]
)
def test_a_tool_with_no_parameters_has_a_typed_schema_in_messages(function):
    body = apis.named("messages").content(Prompt([{"role": "user", "content": "Hi"}], [{"function": function}]))
    assert body["tools"][0]["input_schema"] == {"type": "object"}


@pytest.mark.parametrize(
    ("asked", "served", "is_same"),
    [
        ("gpt-4o", "gpt-4o-2024-08-06", True),
        ("anthropic/claude-3.5-sonnet", "claude-3-5-sonnet-20241022", True),
        ("meta-llama/Meta-Llama-3.1-8B-Instruct", "llama-3.1-8b", True),
        ("qwen3-8b", "/models/Qwen3-8B-Q4_K_M.gguf", True),
        ("gpt-4o", "gpt-4o-mini", False),
        ("gpt-5", "gpt-5.1", False),
        ("llama-3.1-70b", "llama-3.1-8b", False),
        ("llama-3-8b", "llama-3.1-8b", False),
    ],
)
def test_a_dated_or_shortened_id_is_the_same_model(asked, served, is_same):
    assert is_same_model(asked, served) == is_same


@pytest.mark.parametrize("after", [b": ping\n\n", b'data: {"type": "ping"}\n\n'])
def test_a_token_that_was_read_with_a_later_ping_has_a_bound_that_covers_the_wait(after):
    reply = Completion()
    reply.begin(200, {}, 0)
    reply.feed(sse(delta("a")) + after, 0.121)
    reply.bound(0, False, 0.121, True)
    assert reply.first_error_s == 0.121


def test_a_loop_is_degenerate_and_code_is_not():
    assert is_degenerate("the the " * 200)
    assert is_degenerate("\ufffd" * 20)
    with open(__file__) as code:
        assert not is_degenerate(code.read())
