"""Which code is part of a cache key."""

import builtins
import sys
from importlib.util import find_spec

import pytest
from ruamel.yaml import YAML

from predseg import errors, runtime
from tests.support import ROOT
from workflow.lib.cache.code_hash import UNHASHED_MODULES, hash_modules
from workflow.lib.cache.rule_code import outline_rule
from workflow.lib.cache.syntax import MESSAGE_FUNCTIONS, SyntaxNormaliser

FILES = {
    "workflow/scripts/job.py": "from package.work import run\nrun()",
    "workflow/rules/job.smk": '''
from package.whole import one, unused_import
LIMIT = 5
UNUSED = 6

def get_limit(wildcards):
    return LIMIT + one()

rule job:
    """A description."""
    input:
        images=data("images"),  # a comment
    threads: 2
    params:
        limit=get_limit,

        size=7,
    script:
        "../scripts/job.py"

use rule job as variant with:
    params: size=8

rule other:
    params:
        size=9,
''',
    "package/__init__.py": "FLAG = 1",
    "package/registry.py": """
from .chosen import Chosen
from .other import Other
NETWORKS: dict = {"chosen": Chosen, "other": Other}
""",
    "package/chosen.py": "class Chosen: size = 1",
    "package/other.py": "class Other: size = 1",
    "package/work.py": '''
from math import sin as wave
from . import whole
from .parts import Used
from .registry import NETWORKS
from .starred import *

def run(x: int = 1):
    """A docstring."""
    from package.late import late
    if x < 0:
        raise ValueError("too small")
    print("a message")
    warn("a warning")
    with wrap_read_errors(x, "a file"):
        track_progress(range(4), "a label")
    return wave(Used().size + whole.one() + star() + late() + len(NETWORKS))
''',
    "package/parts.py": "class Used:\n    size = 1\nclass Unused:\n    size = 2",
    "package/whole.py": "def one(): return 1",
    "package/starred.py": "def star(): return 1",
    "package/late.py": "SCALE = 1\ndef late(): return SCALE",
}


@pytest.mark.parametrize(
    ("file", "old", "new", "changes_digest"),
    [
        ("work", "A docstring.", "Another docstring.", False),
        ("work", "too small", "negative", False),
        ("work", "a message", "another message", False),
        ("work", 'print("a message")', "", False),
        ("work", "a warning", "another warning", False),
        ("work", "a file", "an image", False),
        ("work", "a label", "another label", False),
        ("work", "x: int", "x: float", False),
        ("other", "1", "2", False),
        ("registry", '"other": Other', '"other": Chosen', False),
        ("registry", "Other}", 'Other, "new": int}', False),
        ("registry", "Other}", 'Other}\nNETWORKS["new"] = Other', False),
        ("job", "A description.", "Text.", False),
        ("job", "a comment", "a remark", False),
        ("job", "threads: 2", "threads: 3", False),
        ("job", "size=9", "size=0", False),
        ("job", "UNUSED = 6", "UNUSED = 0", False),
        ("job", "unused_import", "another_import", False),
        ("job", 'data("images")', 'data("truth")', True),
        ("job", "size=7", "size=0", True),
        ("job", "size=8", "size=0", True),
        ("job", "LIMIT = 5", "LIMIT = 0", True),
        ("job", "scripts/job.py", "scripts/other.py", True),
        ("registry", '"chosen": Chosen', '"chosen": lambda: Chosen(2)', True),
        ("registry", "Other}", 'Other}\nNETWORKS["chosen"] = Other', True),
        ("chosen", "1", "2", True),
        ("__init__", "1", "2", True),
        ("parts", "size = 2", "size = 3", True),
        ("work", "sin as", "cos as", True),
        ("work", "range(4)", "range(5)", True),
        ("work", "x < 0", "x < 1", True),
        ("parts", "size = 1", "size = 0", True),
        ("whole", "1", "2", True),
        ("starred", "1", "2", True),
        ("late", "= 1", "= 2", True),
    ],
)
def test_only_code_that_can_change_a_number_is_hashed(file, old, new, changes_digest, tmp_path):
    def compute_digest(root, files):
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        # A new instance of the module has its own ROOT and empty caches.
        source_path = "workflow/lib/cache/code_hash.py"
        namespace = {"__file__": str(root / source_path), "__name__": "copy"}
        exec((ROOT / source_path).read_text(), namespace)
        return namespace["hash_rule_code"]("job", ("chosen",))

    name = "workflow/rules/job.smk" if file == "job" else f"package/{file}.py"
    assert old in FILES[name]
    original_digest = compute_digest(tmp_path / "original", FILES)
    edited_digest = compute_digest(
        tmp_path / "edited", FILES | {name: FILES[name].replace(old, new)}
    )
    assert (edited_digest != original_digest) == changes_digest


def list_hashed_modules(script, *choices):
    return set(hash_modules([(f"workflow.scripts.{script}", "")], choices))


def test_unhashed_modules_and_message_functions_exist():
    assert [name for name in UNHASHED_MODULES if not find_spec(name)] == []
    defined_names = vars(builtins) | vars(errors) | vars(runtime)
    assert set(MESSAGE_FUNCTIONS) <= defined_names.keys()


def test_a_models_key_has_only_its_own_network_and_loss():
    actual = list_hashed_modules("train", "linear", "factor")
    included = "model.field", "model.factor_loss", "model.networks.linear", "training.loop"
    excluded = "model.position_loss", "model.networks.pixel", "io.images.decode"
    assert {f"predseg.{name}" for name in included} < actual
    for name in excluded:
        assert find_spec(f"predseg.{name}") and f"predseg.{name}" not in actual
    assert "predseg.model.networks.linear" not in list_hashed_modules("connectivity")


def test_each_script_has_a_rule_of_its_name_whose_parameters_are_hashed():
    scripts = {path.stem for path in ROOT.glob("workflow/scripts/*.py")} - {"validate_custom_code"}
    for script in scripts:
        outline_rule(ROOT, script, normaliser := SyntaxNormaliser())
        assert f"../scripts/{script}.py" in normaliser.strings
        assert "get_job_params" in normaliser.names


def test_every_module_that_training_calls_is_in_its_key(crop_file):
    from predseg.training.self_supervised import train_model
    from tests.support import make_model_params, make_train_params

    called_modules = set()
    config = make_model_params("linear", "position")
    params = make_train_params("linear", steps=1, batch=2, patch=24)
    sys.setprofile(lambda frame, *_: called_modules.add(frame.f_globals.get("__name__", "")))
    try:
        train_model(config, params, crop_file)
    finally:
        sys.setprofile(None)
    modules = {name for name in called_modules if name.startswith("predseg.")} - UNHASHED_MODULES
    assert len(modules) > 10 and modules <= list_hashed_modules("train", "linear", "position")


@pytest.mark.parametrize(
    ("stage", "scripts"),
    [("train", "crops train"), ("score", "scenes connectivity globalize calibrate score select")],
)
def test_a_dvc_stage_depends_on_all_the_code_in_its_keys(stage, scripts):
    paths = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"][stage]["deps"]
    prefixes = tuple(path.removesuffix(".py").replace("/", ".") for path in paths)
    choices = "pixel", "linear", "predseg1", "factor", "position"
    modules = set().union(*(list_hashed_modules(script, *choices) for script in scripts.split()))
    assert not {name for name in modules if not name.startswith(prefixes)}
