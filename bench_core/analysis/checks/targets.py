"""Was the target set up as planned, and where do its figures come from?"""

from bench_core.analysis.checks.finding import Findings
from bench_core.analysis.evidence import Evidence
from bench_core.analysis.speed import Figures

_BUILD_FEATURES = {"avx2": "AVX2", "asimddp": "DOTPROD"}


def target(item: Evidence, figures: Figures) -> Findings:
    engine, found = item.engine, item.preflight
    offered = item.manifest.provenance.get("cpu", {}).get("features", [])
    built = engine.get("cpu_features")
    unused = [
        name for flag, name in _BUILD_FEATURES.items() if flag in offered and built is not None and name not in built
    ]
    if engine.get("gpu_unused"):
        yield (
            "engine_untuned",
            "caveat",
            "The engine leaves this machine's GPU unused. Use a build for that GPU (`binary`), and check `gpu_layers`.",
        )
    elif unused and not engine.get("gpu_names"):
        yield (
            "engine_untuned",
            "caveat",
            f"The engine was built without this CPU's {unused[0]}. It is slower than it need be, and may rank "
            "quantizations otherwise. Build llama.cpp here, and set `binary`.",
        )
    if engine.get("lacking"):
        yield (
            "setting_lacking",
            "note",
            f"This build has no {', '.join(engine['lacking'])}, so its own default applied.",
        )
    if dropped := sorted(set(found.get("dropped", [])) & item.point.sampling.keys()):
        yield (
            "setting_dropped",
            "caveat",
            f"The target refused {', '.join(dropped)}, so its own default applied. Set the other targets to match.",
        )
    if len(figures["served_by"]) > 1:
        yield (
            "mixed_backends",
            "caveat",
            f"Replies came from {' and '.join(figures['served_by'])}. The gateway routes as it likes; pin a provider "
            "in `extra_body`.",
        )
    stated = str(figures["facts"].get("speculative")).lower() not in ("none", "false", "no", "off")
    if (stated or figures.get("speculative_acceptance")) and item.point.input_tokens:
        yield (
            "synthetic_speculation",
            "caveat",
            "Speculative decoding gains or loses with the text, and this text is synthetic. Compare on your own "
            "`prompts`.",
        )


def origin(item: Evidence, figures: Figures) -> Findings:
    if item.target.engine == "reference" or item.preflight.get("simulated"):
        yield "simulated", "note", "Simulated: this is the reference server, which runs no model."
    if item.target.engine == "llama-cpp-python":
        yield (
            "engine_level",
            "note",
            "Engine-level: timed in process, with no HTTP. Not comparable with a server's figures.",
        )
    if item.manifest.origin != "benchbook":
        yield (
            "imported",
            "note",
            f"Measured by {item.manifest.origin}, and recomputed by benchbook's definitions. Its client error is not "
            "known.",
        )
