"""Messages and Responses: their streams on an injected clock, their bodies, and a measurement through each."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import delta, sse
from support import DATA, closed, codes, drafted, measure, measured, recorded, reference, steady, study

from bench_core import apis, metrics
from bench_core.apis.reply import Prompt
from bench_core.errors import BadInput
from bench_core.record.schema import Request
from bench_core.worker.operations.completion import Completion


def read(api, *timed, asked=None):
    reply = Completion(apis.named(api))
    reply.begin(200, {"content-type": "text/event-stream"}, 0.001)
    for ms, event in timed:
        named = isinstance(event, dict) and "type" in event
        reply.feed(
            event
            if isinstance(event, bytes)
            else f"event: {event['type']}\n".encode() * named + sse(event)
            if named
            else sse(event),
            ms / 1000,
        )
    reply.end(9)
    row = Request(request=1, point="", target="", attempt=1, block=0, repeat=0, worker=0, phase="", status="", sent_s=0)
    row.output_tokens_asked = asked
    reply.record(row)
    return row, reply


def start(**usage):
    return {"type": "message_start", "message": {"id": "m", "usage": usage}}


def block(index=0, **fields):
    return {"type": "content_block_start", "index": index, "content_block": fields}


def piece(index=0, **fields):
    return {"type": "content_block_delta", "index": index, "delta": fields}


def stop(reason="end_turn", **usage):
    return {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}


def words(first, count=11):
    return [(first + 10 * n, piece(type="text_delta", text=" a")) for n in range(count)]


def deltas(count):
    return [
        (100 + 10 * n, {"type": "response.output_text.delta", "delta": " a", "sequence_number": n})
        for n in range(count)
    ]


def end(name="completed", **response):
    return {"type": f"response.{name}", "response": {"status": name} | response}


def test_messages_clocks_and_the_sum_of_three_fields():
    opening = start(input_tokens=20, cache_read_input_tokens=1000, cache_creation_input_tokens=200, output_tokens=1)
    events = [(5, opening), (50, {"type": "ping"}), (90, block(type="text", text="")), *words(100)]
    row, _ = read("messages", *events, (205, stop(output_tokens=11)), (400, {"type": "message_stop"}))
    assert (row.status, row.first_chunk_s, row.ttft_s, row.latency_s) == ("ok", 0.005, 0.1, 0.205)
    assert (row.input_tokens, row.cached_tokens, row.output_tokens) == (1220, 1000, 11)
    assert metrics.tpot_of(row) == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("first", "last", "prompt"),
    [
        ({"input_tokens": 1000}, {"input_tokens": 40, "cache_read_input_tokens": 960}, 1000),
        ({"input_tokens": 0}, {"input_tokens": 300}, 300),
        ({"input_tokens": 250}, {"input_tokens": 300}, 300),
        ({"input_tokens": 40, "cache_read_input_tokens": 960}, {"input_tokens": None}, 1000),
    ],
)
def test_later_counts_replace_earlier_ones(first, last, prompt):
    assert (
        read("messages", (5, start(**first)), *words(100), (205, stop(output_tokens=11, **last)))[0].input_tokens
        == prompt
    )


def test_omitted_thinking_is_left_out_of_the_speed():
    thinking = [(100, block(type="thinking", thinking="")), (2000, piece(type="signature_delta", signature="s"))]
    row, _ = read(
        "messages",
        *thinking,
        *words(2010),
        (2115, stop(output_tokens=211, output_tokens_details={"thinking_tokens": 200})),
    )
    assert (row.first_answer_s, row.hidden_tokens) == (2.01, 200)
    assert metrics.tpot_of(row) == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("kind", "status"), [("overloaded_error", "error_event"), ("rate_limit_error", "rate_limited")]
)
def test_an_error_is_a_failure_whatever_follows(kind, status):
    row, _ = read(
        "messages", *words(100, 5), (150, {"type": "error", "error": {"type": kind, "message": "busy"}}), (160, stop())
    )
    assert (row.status, row.error) == (status, "busy")


@pytest.mark.parametrize(
    "ending", [("incomplete", "incomplete"), ("completed", "incomplete"), ("completed", "completed")]
)
def test_three_ways_to_reach_the_cap_are_one_success(ending):
    details = {"reason": "max_output_tokens"} if ending[1] == "incomplete" else None
    last = end(ending[0], status=ending[1], incomplete_details=details, usage={"input_tokens": 9, "output_tokens": 8})
    row, _ = read("responses", *deltas(8), (200, last), asked=8)
    assert (row.status, row.finish_reason, row.output_tokens) == ("ok", "length", 8)


def test_responses_counts_are_parts_of_their_totals():
    usage = {"input_tokens": 1200, "input_tokens_details": {"cached_tokens": 1024}}
    usage |= {"output_tokens": 64, "output_tokens_details": {"reasoning_tokens": 40}}
    row, _ = read("responses", *deltas(24), (400, end(usage=usage)), asked=100)
    assert (row.input_tokens, row.cached_tokens, row.output_tokens, row.hidden_tokens, row.finish_reason) == (
        1200,
        1024,
        64,
        40,
        "stop",
    )


@pytest.mark.parametrize(
    ("last", "status"),
    [
        ({"type": "response.output_text.done", "text": " a a a"}, "unfinished"),
        (end("failed", error={"code": "server_error", "message": "no"}), "error_event"),
        ({"type": "error", "code": "rate_limit_exceeded", "message": "slow down"}, "rate_limited"),
        (end("incomplete", incomplete_details={"reason": "content_filter"}), "error_event"),
    ],
)
def test_responses_that_fail_count_their_text_once(last, status):
    row, reply = read("responses", *deltas(3), (200, last))
    assert (row.status, "".join(reply.texts)) == (status, " a a a")


ARGUMENTS = ['{"', "a", '":', ' "', *"bcde", '"', "}"]
CALLS = {
    "chat": (
        delta(tool_calls=[{"index": 0, "id": "c", "function": {"name": "f"}}]),
        lambda text: delta(tool_calls=[{"index": 0, "function": {"arguments": text}}]),
        [delta(finish="tool_calls", tool_calls=None)],
    ),
    "messages": (
        block(type="tool_use", id="c", name="f", input={}),
        lambda text: piece(type="input_json_delta", partial_json=text),
        [{"type": "content_block_stop", "index": 0}, stop("tool_use")],
    ),
    "responses": (
        {
            "type": "response.output_item.added",
            "item": {"type": "function_call", "id": "i", "call_id": "c", "name": "f"},
        },
        lambda text: {"type": "response.function_call_arguments.delta", "item_id": "i", "delta": text},
        [{"type": "response.output_item.done", "item": {"type": "function_call"}}, end()],
    ),
}
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a": "bcde"}'}}


@pytest.mark.parametrize("api", CALLS)
def test_a_reply_that_only_calls_a_tool_is_a_success(api):
    name, argument, ending = CALLS[api]
    pieces = [(110 + 10 * n, argument(text)) for n, text in enumerate(ARGUMENTS)]
    row, reply = read(api, (100, name), *pieces, *((205, event) for event in ending))
    assert (row.status, row.ttft_s, row.tool_call_s, row.first_answer_s, row.finish_reason) == (
        "ok",
        0.1,
        0.205,
        None,
        "tool_calls",
    )
    assert reply.message() == {"role": "assistant", "content": "", "tool_calls": [CALL]}


def test_each_api_words_tools_results_and_cache_marks_its_own_way():
    history = [{"role": "system", "content": "be brief"}, {"role": "user", "content": "shared own"}]
    history += [
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c", "content": "ok"},
    ]
    prompt = Prompt(
        history, [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}], {1: [6], 3: [2]}
    )
    mark = {"cache_control": {"type": "ephemeral"}}
    body = apis.named("messages").content(prompt)
    assert body["system"] == [{"type": "text", "text": "be brief"}]
    assert [turn["content"] for turn in body["messages"]] == [
        [{"type": "text", "text": "shared"} | mark, {"type": "text", "text": " own"}],
        [{"type": "tool_use", "id": "c", "name": "f", "input": {"a": "bcde"}}],
        [{"type": "tool_result", "tool_use_id": "c", "content": "ok"} | mark],
    ]
    assert body["tools"][0]["input_schema"] == {"type": "object"}
    body = apis.named("responses").content(prompt)
    assert (body["store"], body["tools"][0]["name"]) == (False, "f")
    assert body["input"][2:] == [
        {"type": "function_call", "call_id": "c", **CALL["function"]},
        {"type": "function_call_output", "call_id": "c", "output": "ok"},
    ]


@pytest.mark.parametrize("server", ["llama", "vllm"])
@pytest.mark.parametrize("api", ["messages", "responses"])
@given(size=st.integers(1, 600))
def test_recorded_replies_read_alike_however_they_are_split(server, api, size):
    data = (DATA / "streams" / f"{server}-{api}.sse").read_bytes()
    row, reply = read(api, *((at + 1, data[at : at + size]) for at in range(0, len(data), size)), asked=8)
    assert (row.status, row.finish_reason, row.input_tokens, row.output_tokens, len(reply.times)) == (
        "ok",
        "length",
        34,
        8,
        8,
    )


JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["message", "response", "tool_use", "function_call", "", "x"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "content", "usage", "text", "output", "id", "name", "input"]), inner)
    ),
    max_leaves=6,
)
KINDS = [
    "message",
    "message_start",
    "message_delta",
    "content_block_start",
    "content_block_delta",
    "response.completed",
    "response.output_item.added",
]


@given(
    st.sampled_from(KINDS),
    st.dictionaries(
        st.sampled_from(["delta", "message", "content", "content_block", "item", "response", "object", "output"]), JSON
    ),
)
def test_no_event_of_an_odd_shape_is_a_success_or_a_crash(kind, fields):
    for api in ("messages", "responses"):
        row, reply = read(api, (1, b"data: %b\n\n" % json.dumps(fields | {"type": kind}).encode()))
        assert row.status != "ok" or reply.times


@pytest.mark.parametrize(
    "options", [{}, {"stream": False}, {"notebook": "prefix_cache", "shared_tokens": 300, "warmup": 1}]
)
def test_the_reference_server_gives_the_same_counts_in_each_api(options):
    targets = [reference(api, reasoning_tokens=2) | {"api": api} for api in ("chat", "messages", "responses")]
    runs = measure(study(targets, closed(**options)))
    counts = (
        measured(runs).groupby("target", observed=True)[["input_tokens", "output_tokens", "reasoning_tokens"]].sum()
    )
    assert len(counts) == 3
    assert len(counts.drop_duplicates()) == 1
    assert not any({"errors", "cache_missed", "input_length"} & codes(point).keys() for point in runs.entries)


def test_the_sdk_speaks_responses_and_not_messages():
    runs = measure(study(reference() | {"api": "responses"}, closed(client="openai")))
    assert list(measured(runs).output_tokens) == [8] * 4
    with pytest.raises(BadInput, match="does not speak"):
        drafted(study({"name": "t", "url": "localhost:1/v1/messages"}, closed(client="openai")))


def test_a_comparison_across_apis_names_that_difference():
    runs = recorded(
        study([reference("a"), reference("b") | {"api": "messages"}], closed(repeats=3)), lambda p: steady(p, 1)
    )
    assert runs.comparisons.confounders[0] == ["api"]
