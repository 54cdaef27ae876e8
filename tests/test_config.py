"""Loading params.yaml: validation, precedence and overrides."""

import json
from copy import deepcopy
from functools import reduce

import pytest
from ruamel.yaml import YAML

from predseg.config import load_preset
from predseg.detectors.paper.training import load_bundled_config
from predseg.detectors.params import CalibrateParams
from predseg.errors import InputError
from predseg.model.catalogue import MODEL_CLASSES
from predseg.spectral.params import GlobalizeParams
from tests.support import ROOT, make_config

PARAMS_PATH = ROOT / "params.yaml"
PARAMS_TEXT = PARAMS_PATH.read_text()
PARAMS = YAML(typ="safe").load(PARAMS_TEXT)


@pytest.fixture(autouse=True)
def cache_unedited_params(monkeypatch):
    """Reuse `PARAMS` for the project's file, because parsing it dominates the time of a test."""
    parse_file = YAML.load

    def load_cached(parser, path):
        return deepcopy(PARAMS) if path == PARAMS_PATH else parse_file(parser, path)

    monkeypatch.setattr(YAML, "load", load_cached)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "params.yaml"


def write_edited_params(path, edits):
    """Write params.yaml to `path`, with `edits` that map dotted key paths to new values."""
    params = deepcopy(PARAMS)
    for key_path, value in edits.items():
        *parent_keys, last_key = key_path.split(".")
        reduce(lambda node, key: node.setdefault(key, {}), parent_keys, params)[last_key] = value
    path.write_text(json.dumps(params))  # JSON is valid YAML, and much faster to write


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"globalise": {}}, "globalise: there is no such parameter"),
        ({"train": {"linear": {"stpes": 5}}}, "train.linear.stpes: there is no such"),
        ({"train": {"steps": 5}}, "train: needs one mapping"),
        ({"globalize": {"quantile": 30}}, "globalize.quantile: .* less than 1, not 30"),
        ({"grid": {"neighbours": [6]}}, "grid.neighbours.0: .* use 4 or 8, not 6.$"),
        ({"grid": {"neighbours": [196]}}, "use 192, not 196"),
        ({"grid": {"neighbours": [120]}, "train": {"linear": {"patch": 16}}}, "between 29 and"),
        ({"grid": {"networks": ["mine"]}}, "no network mine, only pixel"),
        ({"train": {"mine": {"steps": 1}}}, "train.mine"),
        ({"networks": {"linear": "a.py:B"}}, "the name linear is reserved"),
        ({"networks": {"../x": "a.py:B"}}, "networks.../x: a name must be"),
        ({"benchmarks": {"x": {"images": "a", "truth": "b", "tolerance": 2}}}, "x.tolerance"),
        ({"studies": {"ablations": {"x": {"models": ["mine"]}}}}, "no model mine"),
        ({"train": {"all": {"rate": ".nan"}}}, "train.pixel.rate"),
        ({"train": {"predseg1": {"patch": 32}}}, "train.predseg1.patch is 32"),
        ({"studies": {"ablations": {"x": {"models": ["pixel"], "train": {"y": 1}}}}}, "train.y"),
        ({"extensions": {"ablations": {"x": {"best": {"strid": 1}}}}}, "strid: there is no such"),
        ({"extensions": {"fast": {"patch": 384}}}, "fast.patch is 384, .*lessons.size.* 320"),
        ({"extensions": {"teacher": {"fast_power": 1}}}, "teacher.fast_power is 1, but must be 0"),
        ({"ownership": {"train": {"chairs": {"patch": 999}}}}, "train.chairs.patch is larger"),
        ({"name": "cpu"}, "name: there is no such parameter"),
        ({"preset": "papre"}, "papre.* demo, cpu, gpu, paper"),
    ],
)
def test_error_names_invalid_parameter(overrides, message):
    with pytest.raises(InputError, match=message):
        make_config(**overrides)


def test_custom_network_inherits_only_missing_values_from_template():
    config = make_config(
        networks={"mine": "a.py:B"}, train={"mine": {"batch": 3}, "predseg1": {"rate": 1}}
    )
    custom = config.train["mine"]
    assert (custom.batch, custom.rate, custom.patch) == (3, config.train["pixel"].rate, 128)
    assert config.resources["mine"] == config.resources["predseg1"]


def test_override_for_all_applies_to_every_network_without_its_own_override():
    config = make_config("cpu", train={"linear": {"steps": "7"}, "all": {"steps": "5"}})
    assert [params.steps for params in config.train.values()] == [5, 7, 5]


@pytest.mark.parametrize("null", ["null", "~", None])
def test_null_override_becomes_none(null):
    assert make_config("cpu", crops={"max_photographs": null}).crops.max_photographs is None


@pytest.mark.parametrize(
    ("preset_name", "key_path", "value"),
    [
        ("demo", "device", "cuda"),
        ("paper", "device", "cpu"),
        ("cpu", "grid.noise", [0.3]),
        ("demo", "train.all.steps", 5),
        ("cpu", "train.all.steps", 5),
        ("cpu", "train.linear.steps", 5),
        ("demo", "scenes.test", 3),
        ("demo", "resources.all.threads", 2),
        ("demo", "extensions.fast.steps", 5),
        ("demo", "ownership.train.all.steps", 5),
        ("cpu", "presets.cpu.train.all.steps", 5),
    ],
)
def test_value_without_effect_is_rejected(preset_name, key_path, value, path):
    write_edited_params(path, {key_path: value})
    with pytest.raises(InputError, match=f"{key_path}: .* has no effect"):
        load_preset(path, {"preset": preset_name})


def test_preset_overrides_top_level_default_and_new_top_level_value_applies(path):
    edits = {"presets.demo.globalize.sigma": 3, "train.linear.steps": 5, "device": "cpu"}
    edits |= {f"presets.demo.train.{name}.seed": 7 for name in ("pixel", "linear", "predseg1")}
    write_edited_params(path, edits)
    config = load_preset(path, {"preset": "demo"})
    assert config.globalize.sigma == 3
    assert config.train["linear"].steps == 5
    assert config.train["pixel"].seed == 7


@pytest.mark.parametrize("name", [2024, "2024"])
def test_preset_name_may_be_numeric(name, path):
    path.write_text(PARAMS_TEXT.replace("\n  cpu:", "\n  2024:"))
    expected = make_config("cpu").model_copy(update={"name": "2024"})
    assert load_preset(path, {"preset": name}) == expected


def test_bom_crlf_number_format_and_grid_order_do_not_matter(path):
    text = PARAMS_TEXT.replace("floor: 0.01", "floor: 1e-2")
    text = text.replace("[0, 0.1, 0.2]", "[.2, 0.0, 0.1]")
    path.write_text(text, "utf-8-sig", newline="\r\n")
    assert load_preset(path, {"preset": "cpu"}) == make_config("cpu")


def test_preset_may_omit_extensions_and_ownership(path):
    params = deepcopy(PARAMS)
    del params["presets"]["demo"]["extensions"], params["presets"]["demo"]["ownership"]
    path.write_text(json.dumps(params))
    expected = make_config().model_copy(update={"extensions": None, "ownership": None})
    assert load_preset(path, {}) == expected


def test_duplicate_key_is_rejected(path):
    path.write_text(PARAMS_TEXT + "preset: cpu\n")
    with pytest.raises(InputError, match="duplicate"):
        load_preset(path, {})


def test_default_preset_on_cluster_is_paper(path):
    assert load_preset(PARAMS_PATH, {}, on_cluster=True).name == "paper"
    assert load_preset(PARAMS_PATH, {"preset": "demo"}, on_cluster=True).name == "demo"
    write_edited_params(path, {"preset": "cpu"})
    assert load_preset(path, {}, on_cluster=True).name == "cpu"


def test_no_bundled_preset_overrides_top_level_value():
    # `dvc exp run -S` on an overridden value would silently change nothing.
    def collect_keys(node, key_path=()):
        if isinstance(node, dict):
            return {
                leaf
                for key, value in node.items()
                for leaf in collect_keys(value, (*key_path, key))
            }
        # Elsewhere, `all` and the individual names override each other, so they count as one key.
        has_no_all = key_path[0] in ("extensions", "studies")
        has_no_all |= key_path[:2] == ("ownership", "photographs")
        return {key_path if has_no_all else (key_path[0], key_path[-1])}

    top_level = dict(PARAMS)
    for preset in top_level.pop("presets").values():
        assert not collect_keys(preset) & collect_keys(top_level)


def test_library_defaults_equal_params_yaml():
    demo_config, cpu_config = make_config(), make_config("cpu")
    assert demo_config.globalize == GlobalizeParams()
    assert demo_config.calibrate == CalibrateParams()
    for model, (network, _) in MODEL_CLASSES.items():
        model_params, train_params = load_bundled_config(model, {})
        assert model_params.architecture == cpu_config.architecture[network]
        overrides = {} if network == "predseg1" else {"batch": 8, "patch": 64}
        assert train_params == cpu_config.train[network].model_copy(update=overrides)


def test_literal_removes_the_departures_but_not_the_command_lines_values():
    preset = make_config("paper", literal="true", architecture={"pixel": {"gamma": "2"}})
    assert {name: value.stride for name, value in preset.architecture.items()} == {
        "pixel": 1,
        "linear": 1,
        "predseg1": 3,
    }
    assert [value.gamma for value in preset.architecture.values()] == [2, 1, 1]
    assert not any(value.window or value.layerwise for value in preset.architecture.values())
    assert preset.train == make_config("paper").train
    assert {value.optimiser for value in make_config("cpu", literal=True).train.values()} == {"sgd"}


def test_a_sweep_from_the_command_line_replaces_the_ablations_and_expands_to_a_product():
    sweep = {"architecture": {"window": ["null", "2"]}, "member": {"noise": ["0", "0.3"]}}
    preset = make_config(studies={"ablations": {"A b": {"models": ["linear"], **sweep}}})
    assert preset.studies.sweeps == {"sweep-a-b": "A b"} and len(preset.studies.ablations) == 1
    overrides = preset.studies.ablations["A b"].expand()
    configs = [override.apply(preset.get_network_config("linear")) for override in overrides]
    points = [(config.architecture.window, config.member.noise) for config in configs]
    assert points == [(None, 0), (None, 0.3), (2, 0), (2, 0.3)]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"member": {"noise": []}}, "0 combinations"),
        ({"train": {"seed": list(range(40)), "steps": list(range(40))}}, "1600 combinations"),
        ({"member": {"noise": [0, 1]}}, "less than 1"),
        ({"member": {"loss": ["factor", "typo"]}}, "no loss typo"),
        ({"member": {"factor": "typo"}}, "no factor typo"),
        ({"loss_args": {"temperature": [1, 2]}}, "loss_args needs a custom loss"),
    ],
)
def test_an_invalid_ablation_is_rejected(sections, message):
    with pytest.raises(InputError, match=message):
        make_config(studies={"ablations": {"mine": {"models": ["linear"], **sections}}})


def test_constructor_arguments_from_the_command_line_get_their_yaml_types():
    arguments = {"size": "3", "rates": ["1e-3"], "bias": "false", "name": "a: b", "gain": "null"}
    preset = make_config(losses={"mine": {"path": "file.py:Class", "args": arguments}})
    expected = {"size": 3, "rates": [0.001], "bias": False, "name": "a: b", "gain": None}
    assert preset.losses["mine"].args == expected
