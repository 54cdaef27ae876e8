"""The built wheel: its metadata, and an installation with only its declared dependencies."""

import json
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from importlib.metadata import Distribution, PathDistribution

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from predseg.data.params import ScenesParams
from predseg.data.synthetic.scenes import write_scenes
from tests.support import ROOT


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    shutil.copytree(
        ROOT / "predseg", source / "predseg", ignore=shutil.ignore_patterns("__pycache__")
    )
    for path in ROOT / "pyproject.toml", ROOT / "README.md", *ROOT.glob("LICENSE*"):
        shutil.copy(path, source)
    code = "from setuptools.build_meta import build_wheel; build_wheel('.')"
    subprocess.run([sys.executable, "-c", code], cwd=source, check=True, stdout=subprocess.DEVNULL)
    [path] = source.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def distribution(wheel):
    with zipfile.ZipFile(wheel) as archive:
        [path] = (path for path in zipfile.Path(archive).iterdir() if path.suffix == ".dist-info")
        yield PathDistribution(path)


def test_requires_python_allows_only_the_supported_version(distribution):
    versions = [f"3.{minor}" for minor in range(9, 20)]
    allowed = SpecifierSet(distribution.metadata["Requires-Python"]).filter(versions)
    assert list(allowed) == (ROOT / ".python-version").read_text().split()


def test_metadata_states_the_licence_of_every_weight_file(distribution):
    metadata = distribution.metadata
    readme_rows = re.findall(r"^\| `(\S+\.safetensors)` \|(.+?)\|", metadata["Description"], re.M)
    terms = {f"predseg/{path}": text.strip() for path, text in readme_rows}
    weight_paths = {str(path) for path in distribution.files if path.suffix == ".safetensors"}
    assert terms.keys() == weight_paths

    licences = "\n".join(
        distribution.read_text(f"licenses/{name}") for name in metadata.get_all("License-File")
    )
    restricted_paths = set(re.findall(r"predseg/\S+\.safetensors", licences))
    assert restricted_paths == {path for path, text in terms.items() if text != "MIT"}

    titles = {
        "MIT": "MIT License",
        "Apache-2.0": "Apache License",
        "LicenseRef-NonCommercial-Research": "LicenseRef-NonCommercial-Research",
    }
    assert set(metadata["License-Expression"].split(" AND ")) == titles.keys()
    assert all(title in licences for title in titles.values())


def resolve_dependencies(distribution):
    """Return the installed distributions that `distribution` requires, transitively."""
    dependencies, visited, pending = {}, set(), [(distribution, "")]
    while pending:
        parent, extra = pending.pop()
        for requirement in map(Requirement, parent.requires or []):
            if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
                continue
            dependency = Distribution.from_name(requirement.name)
            assert requirement.specifier.contains(dependency.version), requirement
            dependencies[dependency.name] = dependency
            for required_extra in "", *requirement.extras:
                if (dependency.name, required_extra) not in visited:
                    visited.add((dependency.name, required_extra))
                    pending.append((dependency, required_extra))
    return list(dependencies.values())


def link_distributions(distributions, site_packages):
    """Make the installed `distributions` importable from `site_packages`, by symbolic links."""
    paths_by_name = {
        path.parts[0]: distribution.locate_file(path.parts[0])
        for distribution in distributions
        for path in distribution.files
        if path.parts[0] not in ("..", "__pycache__")
    }
    for name, path in paths_by_name.items():
        (site_packages / name).symlink_to(path)


@pytest.mark.reruns
def test_wheel_runs_with_only_its_declared_dependencies(wheel, distribution, tmp_path):
    # PATH is empty, so there is no compiler. The kernels are interpreted, because compiling them
    # would take most of the test's time; test_process.py compiles one with an empty PATH.
    environment = {"PATH": "", "NUMBA_DISABLE_JIT": "1"}

    def run_isolated(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    venv.create(tmp_path / "venv", symlinks=True)
    pip_options = "--quiet", "--no-deps", "--no-index", "--no-compile"
    run_isolated(sys.executable, "-m", "pip", "--python", "venv", "install", *pip_options, wheel)
    # Linking the dependencies avoids installing a second copy of torch.
    [site_packages] = tmp_path.glob("venv/lib/*/site-packages")
    link_distributions(resolve_dependencies(distribution), site_packages)
    assert not (site_packages / "snakemake").exists()

    write_scenes(tmp_path, ScenesParams(seed=0, height=96, width=128, train=1, val=1, test=1))
    run_isolated("venv/bin/predseg", "contours", "images/test", "--out", "maps")
    # Official matching calls a Numba intrinsic, which cannot be interpreted.
    options = "--matching", "proximity", "--thresholds", "5", "--tolerance", "0.02"
    options += "--json", "--out", "eval"
    scores = run_isolated("venv/bin/predseg", "score", "maps", "groundTruth/test", *options)
    assert json.loads(scores)["ods"] > 0.8
