"""Whether one worker keeps to its schedule, and what memory it takes, while many long histories grow."""

import tempfile
from pathlib import Path

from harness import header, row, run_on_reference

TURNS, REPLY_TOKENS = 32, 100
CASES = ((1000, 4_000, "8s"), (1000, 32_000, "8s"), (64, 128_000, "1s"))  # users, final length, mean pause


def main(scratch: Path) -> None:
    header("Users", "Final history (tokens)", "Turns/s", "Send delay p99 (ms)", "Live text (MB)", "Worker's peak (MB)")
    for users, tokens, think in CASES:
        scenario = {"notebook": "conversations", "users": users, "think": think, "duration": "20s", "turns": TURNS}
        scenario |= {"system_tokens": 0, "input_tokens": tokens // TURNS - REPLY_TOKENS, "output_tokens": REPLY_TOKENS}
        server = {"prefix_cache": False, "tokens_per_chunk": 2}
        summary, usage = run_on_reference(scratch, f"users{users}-{tokens}", server, scenario, watch_memory=True)
        point = summary["points"][0]
        live_bytes = users * point["input_tokens_mean"] * 6  # a word and its space
        figures = (
            point["turns_per_s"],
            point["send_delay_p99_s"] * 1e3,
            live_bytes / 1e6,
            usage.worker_peak_bytes / 1e6,
        )
        row(f"{users:,}", f"{tokens:,}", *(f"{figure:,.1f}" for figure in figures))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
