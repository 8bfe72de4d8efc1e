"""The reader, on an injected clock. Times are milliseconds after sending."""

import gzip
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import delta, sse, usage

from bench_core import metrics
from bench_core.record.schema import Request
from bench_core.worker.http.framing import MAX_EVENT_BYTES, Framer
from bench_core.worker.operations.completion import Completion

FINISH = delta(finish="stop")


def read(*timed, status=200, headers=None, count=None, end=1000):
    reply = Completion()
    reply.begin(status, headers or {"content-type": "text/event-stream"}, 0.001)
    for ms, event in timed:
        reply.feed(event if isinstance(event, bytes) else sse(event), ms / 1000)
    reply.end(end / 1000)
    row = Request(request=1, point="", target="", attempt=1, block=0, repeat=0, worker=0, phase="", status="", sent_s=0)
    reply.record(row, count)
    return row, reply


def tpot_ms(row):
    return float(metrics.tpot_of(row)) * 1000


def tokens(first, count, gap=10, **fields):
    return [(first + n * gap, delta(**fields or {"text": " a"})) for n in range(count)]


def test_role_and_empty_content_are_not_the_first_token():
    row, _ = read((5, delta(role="assistant")), (50, delta("")), (200, delta("Hi")), (200, FINISH))
    assert row.status == "ok"
    assert row.ttft_s == 0.2
    assert row.first_chunk_s == 0.005


TAGGED = [(100 + 10 * n, delta(text)) for n, text in enumerate(["<th", "ink>", *[" hm"] * 16, "</thi", "nk>\n"])]


@pytest.mark.parametrize(
    "thinking", [tokens(100, 20, reasoning="hm"), tokens(100, 20, reasoning_content="hm", text=""), TAGGED]
)
def test_reasoning_is_a_token_but_no_answer(thinking):
    row, _ = read(*thinking, *tokens(300, 10), (390, FINISH), (390, usage(30)))
    assert row.ttft_s == 0.1
    assert row.first_answer_s == 0.3
    assert row.output_tokens == 30
    assert row.reasoning_tokens == 20
    assert tpot_ms(row) == pytest.approx(10)
    assert read(*thinking, (300, FINISH))[0].first_answer_s is None
    assert read(*thinking[:10], (300, FINISH))[0].first_answer_s is None


def test_a_chunk_is_not_a_token():
    row, _ = read(*tokens(100, 1), *tokens(140, 10, 40, text=" a b c d"), (500, FINISH), (500, usage(41)))
    assert tpot_ms(row) == pytest.approx(10)
    assert row.chunks_us == list(range(100_000, 500_001, 40_000))


def test_running_usage_is_not_summed_and_sizes_the_first_chunk():
    events = [(100 + 10 * n, delta(" a") | {"usage": {"completion_tokens": 20 + n}}) for n in range(21)]
    row, _ = read(*events, (300, FINISH))
    assert row.output_tokens == 40
    assert 1000 / tpot_ms(row) == pytest.approx(100)


def test_tpot_leaves_out_the_first_token():
    assert tpot_ms(read(*tokens(1000, 11), (1100, FINISH), (1100, usage(11)))[0]) == pytest.approx(10)


def test_one_write_has_no_tpot():
    row, _ = read((500, sse(delta(" a")) * 100 + sse(FINISH) + sse(usage(100))))
    assert math.isnan(tpot_ms(row))
    assert row.output_tokens / row.latency_s == 200


def test_the_count_is_what_came():
    row, _ = read(*tokens(100, 11), (200, FINISH), (200, usage(11)))
    assert row.output_tokens == 11
    assert tpot_ms(row) == pytest.approx(10)


def test_latency_ends_at_the_finish_reason():
    row, _ = read(*tokens(190, 2), (205, FINISH), (400, usage(7, 33)), end=900)
    assert row.latency_s == 0.205
    assert row.last_token_s == 0.2
    assert row.output_tokens == 7
    assert row.input_tokens == 33


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_any_split_and_line_end(line_end):
    events = [delta("a"), delta(" é"), delta("你\u2028"), FINISH, usage(3), "[DONE]"]
    data = (b"\xef\xbb\xbf" + b": ping\n\n".join(map(sse, events))).replace(b"\n", line_end)
    for at in range(len(data) + 1):
        row, reply = read((1, data[:at]), (2, data[at:]))
        assert row.status == "ok"
        assert row.output_tokens == 3
        assert reply.answer()[0] == "a é你\u2028"


def test_hidden_reasoning_is_billed_but_not_decoded():
    row, _ = read(
        *tokens(900, 20), (1090, FINISH), (1090, usage(500, completion_tokens_details={"reasoning_tokens": 480}))
    )
    assert row.output_tokens == 500
    assert row.hidden_tokens == 480
    assert tpot_ms(row) == pytest.approx(10)


def test_without_usage_the_source_is_recorded():
    events = (*tokens(100, 5, text=" a b"), (150, FINISH))
    by_chunks, by_tokenizer = read(*events)[0], read(*events, count=lambda text: len(text.split()))[0]
    assert by_chunks.output_tokens == 5
    assert by_chunks.token_source == "chunks"
    assert by_tokenizer.output_tokens == 10
    assert by_tokenizer.token_source == "tokenizer"


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ({"error": {"message": "boom"}}, "error_event"),
        (b"", "unfinished"),
        ("[DONE]", "unfinished"),
        (b"error: boom\n\n", "error_event"),
        (b"event: error\ndata: boom\n\n", "error_event"),
        ({"x_groq": {"error": "over_capacity"}}, "error_event"),
        ({"object": "error", "message": "boom"}, "error_event"),
        (delta(finish="abort"), "error_event"),
        (delta(finish="content_filter"), "error_event"),
        ({"error": {"code": 429, "message": "slow down"}}, "rate_limited"),
        (b"data: " + b"x" * (MAX_EVENT_BYTES + 1), "malformed"),
    ],
    ids=range(11),
)
def test_tokens_and_then_a_bad_ending_fail(ending, status):
    assert read(*tokens(100, 5), (200, ending))[0].status == status


TEXT = {"choices": [{"text": "a", "finish_reason": None}]}
COUNTS = {"prompt_tokens": 20, "completion_tokens": 2}
DIALECTS = {
    "llama-server 6191": (
        [delta(role="assistant"), delta("a"), FINISH | {"usage": COUNTS, "timings": {"prompt_n": 15}}],
        5,
    ),
    "llama-server 9222": ([delta("a"), FINISH, usage(2, 20) | {"timings": {"cache_n": 5}}], 5),
    "vLLM": (
        [delta("", role="assistant"), delta("a"), FINISH, usage(2, 20, prompt_tokens_details={"cached_tokens": 0})],
        0,
    ),
    "SGLang": (
        [delta("a", reasoning_content=None, tool_calls=None), FINISH, usage(2, 20), {"choices": [], "sglext": {}}],
        None,
    ),
    "TGI, Ollama, LM Studio": (
        [delta("a", role="assistant"), delta("", "length", role="assistant"), usage(2, 20)],
        None,
    ),
    "OpenAI": (
        [delta("a") | {"usage": None, "obfuscation": "xyz"}, FINISH, usage(2, 20, prompt_tokens_details=None)],
        None,
    ),
    "Azure": (
        [
            {"id": "", "choices": [], "prompt_filter_results": []},
            delta("a"),
            FINISH,
            {"choices": [{"index": 0}]},
            usage(2, 20),
        ],
        None,
    ),
    "Groq": ([delta("a") | {"x_groq": {"id": "r"}}, FINISH | {"x_groq": {"usage": COUNTS}}], None),
    "Together": ([delta("a"), delta("", "eos") | {"usage": COUNTS}], None),
    "Fireworks, DeepSeek": (
        [b": keep-alive\n\n", delta("a"), FINISH | {"usage": COUNTS | {"prompt_cache_hit_tokens": 5}}],
        5,
    ),
    "OpenRouter": (
        [
            b": OPENROUTER PROCESSING\n\n",
            delta("", reasoning_details=[{"text": "hm"}]),
            FINISH,
            FINISH | {"usage": COUNTS},
        ],
        None,
    ),
    "a tool call": ([delta(tool_calls=[{"index": 0}]), delta(finish="tool_calls"), usage(2, 20)], None),
    "content in parts": ([delta([{"type": "text", "text": "a"}]), FINISH, usage(2, 20)], None),
    "plain completions": ([TEXT, {"choices": [{"text": "", "finish_reason": "length"}], "usage": COUNTS}], None),
}


@pytest.mark.parametrize("name", DIALECTS)
def test_dialects(name):
    events, cached = DIALECTS[name]
    row, _ = read(*enumerate([*events, "[DONE]"]))
    assert row.status == "ok"
    assert row.input_tokens == 20
    assert row.output_tokens == 2
    assert row.cached_tokens == cached
    assert len(row.chunks_us) == 1


def test_a_compressed_error_is_readable():
    body = gzip.compress(b'{"error": {"message": "too long"}}')
    assert read((1, body), status=400, headers={"content-encoding": "gzip"})[0].error == "HTTP 400: too long"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after-ms": "20", "retry-after": "9"}, 0.02),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "soon"}, None),
    ],
)
def test_retry_after_forms(headers, seconds):
    assert read(status=429, headers=headers)[1].retry_after_s() == seconds


@given(
    st.lists(
        st.text(min_size=1, max_size=4) | st.sampled_from(['"', "content", "null", " a"]), min_size=1, max_size=12
    ),
    st.data(),
)
def test_splitting_changes_nothing(texts, data):
    events = [sse(event) for event in [*map(delta, texts), FINISH, "[DONE]"]]
    whole = b"".join(events)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)), max_size=8)))
    for pieces in (events, [whole[a:b] for a, b in zip([0, *cuts], [*cuts, len(whole)], strict=True)]):
        row, reply = read(*enumerate(pieces))
        assert row.status == "ok"
        assert row.output_tokens == len(texts)
        assert reply.texts == texts


KEYS = st.sampled_from(
    [
        "choices",
        "delta",
        "content",
        "text",
        "finish_reason",
        "usage",
        "completion_tokens",
        "timings",
        "x_groq",
        "error",
        "reasoning",
        "message",
    ]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(
    st.lists(st.binary(max_size=40) | JSON.map(lambda value: sse(json.dumps(value))), max_size=6),
    st.sampled_from([200, 500]),
    st.sampled_from(["text/event-stream", "application/json"]),
)
def test_any_bytes_get_a_status(pieces, status, kind):
    row, _ = read(*enumerate(pieces), status=status, headers={"content-type": kind})
    assert row.status in ("ok", "empty", "unfinished", "error_event", "malformed", "http_error", "rate_limited")
    assert (row.error is None) == (row.status == "ok")


@pytest.mark.parametrize("text", [" word", " a", "思"])
@pytest.mark.parametrize(("billed", "hidden"), [(30, 20), (10, None), (12, None)])
def test_a_summary_of_the_reasoning_is_told_from_the_whole(text, billed, hidden):
    counts = usage(billed + 10, completion_tokens_details={"reasoning_tokens": billed})
    thinking, answer = tokens(100, 10, reasoning_content=text), tokens(200, 10, text=" word")
    row, _ = read(*thinking, *answer, (290, FINISH), (290, counts))
    assert row.hidden_tokens == hidden
    assert billed == 12 or tpot_ms(row) == pytest.approx(10)


@pytest.mark.parametrize(("finish", "answer"), [("stop", "<"), ("length", "")])
def test_the_start_of_a_think_tag_is_an_answer_unless_the_limit_cut_it(finish, answer):
    assert read((100, delta("<")), (100, delta(finish=finish)))[1].answer()[0] == answer


def test_usage_of_zero_is_unknown():
    row, _ = read(*tokens(100, 5), (150, FINISH), (150, {"usage": {"prompt_tokens": 0, "completion_tokens": 0}}))
    assert row.input_tokens is None
    assert row.output_tokens == 5
    assert row.token_source == "chunks"


def test_an_event_with_a_name_takes_the_fast_path_and_an_error_does_not():
    framer = Framer()
    assert framer.feed(b"event: delta\ndata: {}\n\n") == [b"{}"]
    assert framer.took_whole
    assert framer.feed(b"event: error\ndata: boom\n\n") == [b'{"error": "boom"}']


@pytest.mark.parametrize("error", [{"code": "rate_limit_exceeded"}, {"type": "rate_limit_error"}])
def test_a_rate_limit_under_another_status_is_one(error):
    body = json.dumps({"error": error | {"message": "too large"}}).encode()
    assert read((1, body), status=413)[0].status == "rate_limited"
