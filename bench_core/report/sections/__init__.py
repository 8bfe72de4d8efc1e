"""The sections of a page, by name. Each yields nothing where the data cannot answer its question."""

from bench_core.report.parts import Section
from bench_core.report.sections import choosing, comparing, quality, record, results, sustained, traffic

SECTIONS: dict[str, Section] = {
    "status": results.status,
    "headline": results.headline,
    "results": results.results,
    "validity": results.validity,
    "details": results.details,
    "comparison": comparing.comparison,
    "ranking": comparing.ranking,
    "factors": comparing.factors,
    "size": comparing.size,
    "streams": choosing.streams,
    "gpus": choosing.gpus,
    "ceiling": choosing.ceiling,
    "cost": choosing.cost,
    "use_cases": choosing.use_cases,
    "sustained": sustained.sustained,
    "resources": sustained.resources,
    "capacity": traffic.capacity,
    "prefix_cache": traffic.prefix_cache,
    "reasoning": traffic.reasoning,
    "quality": quality.quality,
    "targets": record.targets,
    "methods": record.methods,
    "notebooks": record.notebooks,
    "glossary": record.glossary,
}
