"""One family × scenario, measured block by block."""

import asyncio
import secrets
import time
from itertools import count
from pathlib import Path
from time import perf_counter
from typing import Any

from msgspec import Struct, structs

from bench_core import metrics
from bench_core.engines.llama_server import Needs
from bench_core.errors import Unavailable
from bench_core.record import journal
from bench_core.record.schema import Block, End, Point, Request, Start
from bench_core.study.model import Study
from bench_core.study.scenarios import MAX_ARRIVALS, Capacity, PrefixCache, Sustained
from bench_core.worker import pacing
from bench_core.worker.blocks import legs
from bench_core.worker.channels import open_channels
from bench_core.worker.clients import InProcessClient
from bench_core.worker.crew import Remote, Solo, Team, WorkerLost
from bench_core.worker.driver import Orders
from bench_core.worker.preflight import Preflight
from bench_core.worker.recorder import Recorder
from bench_core.worker.session import Session
from bench_core.worker.telemetry import Telemetry
from bench_core.workload import prompts

MAX_RAMP_S = 10
OUTAGE_S = 60  # a sustained run sits out failures for this long, and shows them


class Job(Struct, kw_only=True):
    """What the worker is told. Its paths are absolute, so it travels by pipe and is not recorded."""

    part: str
    study: dict[str, Any]
    family: str
    scenario: str
    points: list[Point]
    attempt: int
    started_unix_s: float
    needs: dict[str, Needs]
    models: dict[str, str] = {}
    tokenizers: dict[str, str] = {}
    spent_tokens: int = 0
    spent_cost: float = 0.0


class Stop(Exception):
    """The budget or the disk ran out."""


class Tally:
    """The little that must be known of a block while it runs."""

    def __init__(self, scenario: object) -> None:
        self.limits = scenario.slo if isinstance(scenario, Capacity) else None
        self.first_s, self.last_s = float("inf"), float("-inf")
        self.met = self.failed = 0

    def add(self, row: Request) -> None:
        self.failed += row.status != "ok"
        if row.phase != "measured":
            return
        self.first_s = min(self.first_s, row.sent_s)
        self.last_s = max(self.last_s, row.sent_s + (row.latency_s or row.ended_s or 0))
        if self.limits:
            per_token = metrics.tpot(
                row.ttft_s, row.last_token_s, row.output_tokens, row.first_chunk_tokens, row.hidden_tokens
            )
            delay = row.sent_s - (row.scheduled_s or row.sent_s)
            self.met += bool(
                metrics.within_limits(self.limits, row.status == "ok", delay, row.ttft_s, per_token, row.latency_s)
            )

    def measured_s(self) -> float:
        return self.last_s - self.first_s


class Measurement:
    def __init__(self, job: Job) -> None:
        self.job, self.part = job, Path(job.part)
        self.study = Study.from_pinned(job.study, self.part)
        self.scenario = self.study.scenario(job.scenario)
        self.origin = perf_counter() - (time.time() - job.started_unix_s)  # wall time is read this once
        self.blocks = journal.latest_blocks(journal.read_log(self.part))
        self.recorder = Recorder(self.part, job.attempt, self.study.budget, job.spent_tokens, job.spent_cost)
        self.telemetry = Telemetry(self.part / f"samples-{job.attempt:04}.jsonl")
        self.sessions: dict[str, Session] = {}
        self.given_up: set[str] = set()  # names of targets and ids of points
        self.members: list[Remote] = []
        self.materials = {point.task: prompts.Material() for point in job.points}
        self._serials = count()

    def now_s(self) -> float:
        return perf_counter() - self.origin

    def _first_request(self) -> int:
        """The start of a fresh range of request ids."""
        return (self.job.attempt << 52) + (next(self._serials) << 34)

    def end(self, status: str, reason: str) -> None:
        journal.log(self.part, End(attempt=self.job.attempt, status=status, reason=reason))

    async def run(self) -> None:
        job, restarts = self.job, self.scenario.restart == "each_repeat"
        targets = {target.name: target for target in self.study.family(job.family).targets}
        self.materials = {task: prompts.material(self.scenario, task, self.study.seed) for task in self.materials}
        order = pacing.block_order(job.points, lambda name: bool(targets[name].engine), restarts, self.study.seed)
        turn = None
        try:
            for point, block in order:
                if self._is_done(point, block) or {point.target, point.id} & self.given_up:
                    continue
                if turn != (turn := (point.target, block * restarts)):
                    self._stop_engines()
                if point.target not in self.sessions:
                    await self._open(Session(targets[point.target]))
                if not {point.target, point.id} & self.given_up:
                    await self._measure(point, block)
        except Stop:
            if self.recorder.disk_error:
                raise self.recorder.disk_error from None
            self.end("budget", "the study's budget was reached")
        finally:
            self.recorder.flush()
            self._dismiss()
            self.telemetry.close()
            self._stop_engines()

    def _is_done(self, point: Point, block: int) -> bool:
        return (point.id, block) in self.blocks and self.blocks[point.id, block].is_done

    def _stop_engines(self) -> None:
        for name in [name for name, session in self.sessions.items() if session.target.engine]:
            self.sessions.pop(name).stop()

    def _dismiss(self) -> None:
        while self.members:
            self.members.pop().channel.close()

    def _check_halt(self) -> None:
        if self.recorder.why in ("budget", "disk"):
            raise Stop

    async def _open(self, session: Session) -> None:
        job, target, name = self.job, session.target, session.target.name
        points = [point for point in job.points if point.target == name]
        entry = Start(target=name, attempt=job.attempt, time_s=self.now_s())
        self.sessions[name] = session
        self.recorder.begin(target)
        self._check_halt()
        self.recorder.report_progress(points[0].id, -1, 0, 0)
        ids = count(self._first_request())

        def probe_row() -> Request:
            where = {"point": "", "target": name, "attempt": job.attempt, "block": 0, "repeat": 0, "worker": 0}
            return Request(request=next(ids), phase="probe", status="lost", sent_s=self.now_s(), **where)  # type: ignore[arg-type]

        try:
            await session.start(job.needs[name], job.models.get(name), self.part)
            await self._muster()
            preflight = Preflight(
                target,
                self.scenario,
                session.endpoint,
                self.recorder,
                probe_row,
                self.origin,
                self._tokenizer(name),
                session.engine,
            )
            # Own prompts have no set length, but the template's must be known to judge cache hits.
            is_counted = self.scenario.is_cold or not self.materials[points[0].task].items
            longest = max(point.input_tokens or 128 * bool(is_counted or point.shared_tokens) for point in points)
            session.dialect, session.ruler = await preflight.run(longest)
            session.preflight = entry.preflight = preflight.found
            entry.points_skipped = {point.id: why for point in points if (why := self._misfit(point, session))}
            self.given_up |= entry.points_skipped.keys()
        except Unavailable as error:
            self._check_halt()
            entry.skipped = str(error)
            self.given_up.add(name)
            self.sessions.pop(name).stop()
        entry.engine = session.description
        journal.log(self.part, entry)

    def _tokenizer(self, target: str) -> str | None:
        return Path(self.job.tokenizers[target]).read_text("utf-8") if target in self.job.tokenizers else None

    def _misfit(self, point: Point, session: Session) -> str | None:
        needed = prompts.context_needed(point, self.materials[point.task], generous=False)
        if needed > session.preflight.get("context", needed):
            return f"it needs {needed:,} tokens of context, and the server has {session.preflight['context']:,}"
        return prompts.too_short(point, session.ruler)

    async def _muster(self) -> None:
        if not self.members and (self.scenario.workers > 1 or self.scenario.cluster):
            channels = await open_channels(self.scenario.workers, self.scenario.cluster)
            self.members = [Remote(channel, self.recorder) for channel in channels]

    async def _measure(self, point: Point, block: int) -> None:
        if not (isinstance(self.scenario, Capacity) and self.scenario.is_open_ended):
            await self._block(point, block)
            return
        met: dict[float, bool] = {}
        highest = min(self.scenario.max_rate, MAX_ARRIVALS / self.scenario.duration)
        while (rate := pacing.next_rate(self.scenario, met, highest)) is not None:
            step = point.at_rate(rate, self.scenario.duration, self.scenario.repeats)
            for trial in range(step.blocks):
                if not self._is_done(step, trial) and step.id not in self.given_up:
                    await self._block(step, trial)
            trials = [self.blocks[step.id, n] for n in range(step.blocks) if (step.id, n) in self.blocks]
            if not all(trial.is_done for trial in trials):
                return
            attained = sum(trial.met or 0 for trial in trials) / (len(trials) * (step.requests or 1))
            met[rate] = self.scenario.slo is not None and attained >= self.scenario.slo.attainment
        now = self.now_s()
        journal.log(
            self.part,
            Block(
                point=point, block=0, attempt=self.job.attempt, nonce=0, started_s=now, ended_s=now, status="complete"
            ),
        )

    def _orders(self, entry: Block, session: Session) -> Orders:
        point, scenario, found = entry.point, self.scenario, session.preflight
        source = self.materials[point.task]
        fields = {key: value for key, value in point.sampling.items() if key not in found["dropped"]}
        if isinstance(scenario, PrefixCache) and point.shared_tokens:
            fields |= scenario.cache_hints
        if session.target.engine == "llama-server":  # some builds have no flag for this
            fields["cache_prompt"] = self.job.needs[point.target].prefix_cache
        tokens = point.output_tokens if scenario.forces_length and point.output_tokens else 1
        prefixed = scenario.is_cold or isinstance(scenario, PrefixCache)
        return Orders(
            workload=prompts.Workload(
                seed=self.study.seed,
                nonce=entry.nonce,
                point=point,
                ruler=session.ruler,
                material=source,
                prefixed=prefixed,
            ),
            endpoint=session.endpoint,
            dialect=structs.replace(session.dialect, fields=fields | session.dialect.fields),
            client=scenario.client,
            timeout_s=scenario.timeout,
            attempt=entry.attempt,
            block=entry.block,
            lead_s=min(0.1 + 3 * (found.get("round_trip_s", 0) + (found.get("tls_s") or 0)), 2),
            ramp_s=min(found["first_token_s"] + found["token_s"] * (tokens - 1), MAX_RAMP_S) * (point.load == "closed"),
            failure_pause_s=1.0 if isinstance(scenario, Sustained) else 0.0,
            store_text=scenario.store_text or point.task not in (None, prompts.OWN_TASK),
            tokenizer=None if found["usage"] else self._tokenizer(point.target),
            first_request=self._first_request(),
            origin=self.origin,
        )

    async def _block(self, point: Point, block: int) -> None:
        session, recorder, tally = self.sessions[point.target], self.recorder, Tally(self.scenario)
        recorder.begin(session.target)
        self._check_halt()
        await self._muster()
        recorder.on_row = tally.add
        recorder.patience_s = OUTAGE_S if isinstance(self.scenario, Sustained) else 0
        nonce = (1 << 52) + secrets.randbits(48)
        entry = self.blocks[point.id, block] = Block(
            point=point, block=block, attempt=self.job.attempt, nonce=nonce, started_s=self.now_s()
        )
        orders = self._orders(entry, session)
        in_process = InProcessClient(session.engine, self.scenario.timeout) if session.engine else None
        crew = Team(orders, recorder, self.members) if self.members else Solo(orders, recorder, in_process)
        journal.log(self.part, entry)
        await asyncio.to_thread(self.telemetry.watch, session.subject(self.origin))
        reporter = asyncio.create_task(self._look_on(entry, session))
        entry.status = "interrupted"
        try:
            for leg in legs(point, block, self.scenario, self.materials[point.task], self.study.seed, tally.measured_s):
                if recorder.halted.is_set():
                    break
                await crew.run(leg)
            is_whole = recorder.measured == point.requests and recorder.why != "disk"
            entry.status = (
                "complete"
                if is_whole
                else {None: "complete", "disk": "interrupted"}.get(recorder.why, recorder.why or "")
            )
            entry.workers = await crew.finish()
            await asyncio.to_thread(self.telemetry.watch, session.subject(self.origin))
            if entry.status == "failing" and isinstance(self.scenario, Sustained):  # worth measuring again
                entry.status = "outage"
                self.end("failed", f"{point.target} stopped answering")
            if tally.failed and (death := await session.death()):
                entry.status = "engine_lost"
                self.given_up.add(point.target)
                self.end("failed", f"{point.target}: {death}")
        except WorkerLost:
            entry.status = "worker_lost"
            self._dismiss()
            self.end("failed", f"a worker was lost during {point.id}")
        finally:
            reporter.cancel()
            recorder.flush()
            entry.ended_s, entry.met = self.now_s(), tally.met if tally.limits else None
            journal.log(self.part, entry)
        if entry.status != "complete":
            self.given_up.add(point.id)
            self._check_halt()

    async def _look_on(self, entry: Block, session: Session) -> None:
        while True:
            if session.server and session.server.guard.poll() is not None:
                self.recorder.halt("failing")
            share = self.recorder.measured / entry.point.requests if entry.point.requests else 0
            self.recorder.report_progress(entry.point.id, entry.block, share, self.now_s() - entry.started_s)
            await asyncio.sleep(1)
