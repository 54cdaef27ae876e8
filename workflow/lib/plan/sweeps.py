"""The jobs of a sweep: an ablation whose lists of values are trained and scored on val.

A sweep starts from the default grid configuration instead of the selected one, so it needs no
other training.
"""

from typing import NamedTuple

from predseg.config_model import ConfigOverride
from predseg.config_studies import NetworkConfig
from predseg.errors import InputError
from predseg.model.params import ModelParams
from workflow.lib.cache.code_hash import hash_json
from workflow.lib.plan.jobs import Job, list_outputs
from workflow.lib.plan.paper import ImageSubset, PaperPlan, get_layer_name


class _Point(NamedTuple):
    model: str
    config: NetworkConfig
    params: ModelParams


def plan_sweep(paper: PaperPlan, directory_name: str) -> Job:
    """Return the job that writes `source/` for the sweep whose results are in `directory_name`."""
    studies = paper.preset.studies
    if directory_name not in studies.sweeps:
        valid_names = ", ".join(studies.sweeps) or "none, as no ablation has a list of values"
        raise InputError(f"There is no {directory_name}. Valid names: {valid_names}.")
    name = studies.sweeps[directory_name]
    points, rows, code_hashes = _list_points(paper, name), [], set()
    for point in points:
        sections, axes = point.config.model_dump(), studies.ablations[name].axes
        values = {f"{section}.{key}": sections[section][key] for section, key in axes}
        rows.append({"model": point.model, "member": point.params.label, "values": values})
        code_inputs = paper.custom_code.get_inputs(point.params, point.config.train)
        code_hashes |= {code.key for code in code_inputs.values()}
    score_jobs = [_plan_point(paper, point) for point in points]
    return paper.jobs.add(
        "collect_sweep",
        directory_name,
        inputs={"counts": list_outputs(score_jobs, "counts.npz")},
        settings={
            "name": name,
            "rows": rows,
            "provenance": {
                "params": {
                    "name": paper.preset.name,
                    "benchmark": paper.preset.data.benchmark,
                    "crops": paper.preset.crops.model_dump(),
                    "points": [point.config.model_dump() for point in points],
                },
                "data": paper.get_data_hashes(),
                "own": sorted(code_hashes),
            },
        },
    )


def _plan_point(paper: PaperPlan, point: _Point) -> Job:
    """Plan the training of `point`, and return the job that scores it."""
    studies, layer = paper.preset.studies, paper.preset.get_model_class(point.model).layer
    return paper.plan_calibrated_score(
        get_layer_name(point.params.label, layer),  # as in the grid, which may have the same jobs
        layer,
        paper.plan_training(point.params, point.config.train),
        point.config,
        ImageSubset("val", studies.val_images),
        studies.val_thresholds,
    )


def _list_points(paper: PaperPlan, name: str) -> list[_Point]:
    """Return the distinct, validated points of the sweep `name` for each of its models."""
    preset, ablation, points = paper.preset, paper.preset.studies.ablations[name], {}
    default = ConfigOverride.model_validate(
        {"member": paper.get_default_grid_values().model_dump()}
    )
    for model in ablation.models:
        network = preset.get_model_class(model).network
        for override in ablation.expand():
            config = override.apply(default.apply(preset.get_network_config(network)))
            if None in dict(config.member).values():
                raise InputError(f"The sweep {name!r} has a null under member, which needs values.")
            params = ModelParams(**preset.resolve_model_fields(network, config))
            params.validate_patch_size(config.train.patch)
            points[hash_json([model, config.model_dump()])] = _Point(model, config, params)
    layer_counts = paper.custom_code.validate((p.params, p.config.train) for p in points.values())
    for point, layer_count in zip(points.values(), layer_counts, strict=True):
        if layer_count and preset.get_model_class(point.model).layer >= layer_count:
            raise InputError(
                f"The sweep {name!r} names {point.model}, but {point.params.network} returns only "
                f"{layer_count} feature maps."
            )
    return list(points.values())
