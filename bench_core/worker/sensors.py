"""The sensors. A reading that cannot be had is left out, never given as zero."""

import contextlib
import math
import urllib.request
from collections.abc import Callable
from http.client import HTTPException
from typing import Any

import psutil
import pynvml
from prometheus_client.parser import text_string_to_metric_families

Readings = dict[str, dict[str, float]]  # by device, then by the field of a Sample
MAX_METRICS_BYTES = 8 << 20
_MIB = 1 << 20
_NVML: dict[str, Callable[[Any], float]] = {
    "power_w": lambda gpu: pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
    "energy_j": lambda gpu: pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1000,
    "temperature_c": lambda gpu: pynvml.nvmlDeviceGetTemperature(gpu, pynvml.NVML_TEMPERATURE_GPU),
    "sm_clock_mhz": lambda gpu: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM),
    "memory_clock_mhz": lambda gpu: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_MEM),
    # The older name, which every driver has.
    "clock_limit_bits": lambda gpu: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu),
    "gpu_memory_bytes": lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).used,
}
# Metric name, without a counter's _total: our field and the factor to its unit.
_PROMETHEUS = {
    "llamacpp:requests_deferred": ("queued_requests", 1),
    "llamacpp:requests_processing": ("running_requests", 1),
    "llamacpp:spec_decode_num_draft_tokens": ("drafted_tokens", 1),
    "llamacpp:spec_decode_num_accepted_tokens": ("accepted_tokens", 1),
    "vllm:num_requests_waiting": ("queued_requests", 1),
    "vllm:num_requests_running": ("running_requests", 1),
    "vllm:kv_cache_usage_perc": ("kv_use_ratio", 1),
    "vllm:gpu_cache_usage_perc": ("kv_use_ratio", 1),
    "vllm:spec_decode_num_draft_tokens": ("drafted_tokens", 1),
    "vllm:spec_decode_num_accepted_tokens": ("accepted_tokens", 1),
    "sglang:num_queue_reqs": ("queued_requests", 1),
    "sglang:num_running_reqs": ("running_requests", 1),
    "sglang:token_usage": ("kv_use_ratio", 1),
    "sglang:spec_accept_rate": ("acceptance_ratio", 1),
    "DCGM_FI_DEV_POWER_USAGE": ("power_w", 1),
    "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": ("energy_j", 0.001),
    "DCGM_FI_DEV_GPU_TEMP": ("temperature_c", 1),
    "DCGM_FI_DEV_SM_CLOCK": ("sm_clock_mhz", 1),
    "DCGM_FI_DEV_MEM_CLOCK": ("memory_clock_mhz", 1),
    "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS": ("clock_limit_bits", 1),
    "DCGM_FI_DEV_CLOCKS_EVENT_REASONS": ("clock_limit_bits", 1),
    "DCGM_FI_DEV_FB_USED": ("gpu_memory_bytes", _MIB),
}


class Gpus:
    """This machine's NVIDIA GPUs, by NVML's index. Empty where there is no driver."""

    def __init__(self) -> None:
        self.handles: dict[int, Any] = {}
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            for index in range(pynvml.nvmlDeviceGetCount()):
                with contextlib.suppress(pynvml.NVMLError):
                    self.handles[index] = pynvml.nvmlDeviceGetHandleByIndex(index)

    def read(self, indices: list[int] | None = None) -> Readings:
        readings: Readings = {}
        for index, handle in self.handles.items():
            for field, ask in _NVML.items() if indices is None or index in indices else ():
                with contextlib.suppress(pynvml.NVMLError):
                    value = float(ask(handle))
                    readings.setdefault(str(index), {})[field] = value
        return readings

    def grown_since(self, before: Readings) -> list[int]:
        """The GPUs that an engine took. Process ids cannot tell, because a container's differ from the driver's."""
        now = self.read()
        growth = {
            gpu: now[gpu].get("gpu_memory_bytes", 0) - before[gpu].get("gpu_memory_bytes", 0)
            for gpu in now.keys() & before
        }
        return sorted(int(gpu) for gpu, grown in growth.items() if grown > 128 * _MIB)

    def describe(self, indices: list[int]) -> dict[str, Any]:
        with contextlib.suppress(pynvml.NVMLError):
            if names := [pynvml.nvmlDeviceGetName(self.handles[index]) for index in indices if index in self.handles]:
                return {"gpu_names": names, "driver": pynvml.nvmlSystemGetDriverVersion()}
        return {}


class Processes:
    """CPU and memory of a process, or of everything under it."""

    def __init__(self, pid: int, descendants: bool) -> None:
        self._pid, self._descendants = pid, descendants
        self._last: tuple[float, float] | None = None

    def read(self, now: float) -> Readings:
        try:
            root = psutil.Process(self._pid)
            members = root.children(recursive=True) if self._descendants else [root]
            cpu_s = sum(sum(member.cpu_times()[:2]) for member in members)
            reading = {"rss_bytes": float(sum(member.memory_info().rss for member in members))}
        except psutil.Error:
            return {}
        if self._last and cpu_s >= self._last[1]:
            reading["cpu_percent"] = round(100 * (cpu_s - self._last[1]) / (now - self._last[0]), 1)
        self._last = (now, cpu_s)
        return {"": reading} if members else {}


def parse_metrics(text: str, gpu_indices: list[int] | None = None) -> Readings:
    values: dict[tuple[str, str], dict[str, list[float]]] = {}
    wanted = "\n".join(line for line in text.splitlines() if line.startswith(tuple(_PROMETHEUS)))
    for family in text_string_to_metric_families(wanted):
        for sample in family.samples:
            name, gpu = sample.name.removesuffix("_total"), sample.labels.get("gpu", "")
            is_ours = not gpu or gpu_indices is None or gpu in map(str, gpu_indices)
            if (
                name in _PROMETHEUS
                and math.isfinite(sample.value)
                and is_ours
                and sample.labels.get("tp_rank", "0") == "0"
            ):
                field, factor = _PROMETHEUS[name]
                device = f"{sample.labels.get('Hostname', '')} {gpu}".strip() if gpu else ""
                values.setdefault((device, field), {}).setdefault(name, []).append(sample.value * factor)
    readings: Readings = {}
    for (device, field), by_name in values.items():
        series = next(iter(by_name.values()))  # an old and a new name may both be served
        adds_up = field.endswith(("_requests", "_tokens"))
        readings.setdefault(device, {})[field] = sum(series) if adds_up else sum(series) / len(series)
    return readings


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any) -> None:
        return None


def scrape(url: str, headers: dict[str, str], tls: Any, gpu_indices: list[int] | None) -> Readings:
    proxies = urllib.request.ProxyHandler(None if url.startswith("https") else {})
    opener = urllib.request.build_opener(proxies, urllib.request.HTTPSHandler(context=tls), _NoRedirects)
    try:
        with opener.open(urllib.request.Request(url, headers=headers), timeout=2) as response:
            return parse_metrics(response.read(MAX_METRICS_BYTES).decode(errors="replace"), gpu_indices)
    except (OSError, ValueError, HTTPException):
        return {}
