"""Training steps under `torch.compile`.

Tracing time is proportional to the number of offsets, so the neighbourhoods are small.
"""

import pytest
import torch

from predseg.errors import PredsegError, PredsegWarning
from predseg.model.field import SwitchedField
from predseg.model.model import Model
from predseg.model.params import ModelParams
from predseg.training.execution import ExecutionOptions
from predseg.training.loop import should_compile
from predseg.training.self_supervised import PredictionTrainer
from tests.devices.trainers import MUON_RULES, create_muon_trainer, create_prediction_trainer
from tests.support import make_train_params

UNCOMPILABLE_NETWORK = """
import torch

class Network(torch.nn.Conv2d):
    def __init__(self):
        super().__init__(3, 4, 3)

    def forward(self, images):
        assert not torch.compiler.is_compiling()
        return super().forward(images)
"""


@pytest.fixture
def compile_counters(compiler, device, monkeypatch):
    """Return the counters of `compiler`. On a CPU, trace both passes but generate no C++ code."""
    original_compile = torch.compile

    def compile_without_codegen(function, mode, **options):
        return original_compile(function, backend="aot_eager", **options)

    if device.type == "cpu":
        monkeypatch.setattr(torch, "compile", compile_without_codegen)
    return compiler


def assert_compiled_losses_match_eager(create_trainer, tolerance=1e-3):
    """Compare four steps, because a GPU records its CUDA graph in the second, then replays it."""
    losses = []
    for is_compiled in False, True:
        trainer, batch = create_trainer()
        if is_compiled:
            trainer.compile()
        losses.append([trainer.step(step, batch.roll(step, 2)).clone() for step in range(4)])
    torch.testing.assert_close(*losses, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("network", "loss", "options"),
    [
        ("pixel", "position", {"neighbours": 8, "patch": 16}),  # includes a negative dx
        ("linear", "factor", {"neighbours": 4, "patch": 24, "stride": 1}),  # an FFT if uncompiled
        ("predseg1", "position", {"neighbours": 4, "patch": 81}),
    ],
)
def test_built_in_network_and_loss_compile_to_one_graph(
    network, loss, options, device, compile_counters
):
    assert_compiled_losses_match_eager(
        lambda: create_prediction_trainer(network, loss, device, batch=2, **options),
        tolerance=0.03 if device.type == "cuda" else 1e-3,  # a GPU uses TF32 and bfloat16
    )
    assert not compile_counters["graph_break"] and compile_counters["stats"]["unique_graphs"] == 1
    assert not compile_counters["inductor"]["cudagraph_skips"]


@pytest.mark.parametrize("rule", MUON_RULES)
def test_network_trained_with_muon_compiles_to_one_graph(rule, device, compile_counters):
    assert_compiled_losses_match_eager(lambda: create_muon_trainer(rule, device), tolerance=0.03)
    assert not compile_counters["graph_break"] and compile_counters["stats"]["unique_graphs"] == 1


def test_chunked_loss_compiles_without_a_graph_per_chunk(device, compile_counters, monkeypatch):
    monkeypatch.setattr("predseg.model.devices._GPU_CHUNK_ELEMENTS", 1)  # gives 20 chunks
    assert_compiled_losses_match_eager(
        lambda: create_prediction_trainer("pixel", "position", device, 4, batch=2, patch=16)
    )
    assert 1 < compile_counters["stats"]["unique_graphs"] < 10


def test_noise_levels_share_one_graph_on_a_gpu(compiler):
    graph_sources = []

    def record_graph(graph, _example_inputs):
        graph_sources.append(graph.code)
        return graph

    for noise in 0, 0.2:
        trainer, batch = create_prediction_trainer("pixel", "factor", "meta", 4, noise=noise)
        [features] = trainer.objective.model.extract_features(batch)
        samples = trainer.objective.sample_random_inputs([features.shape])
        torch.compiler.reset()
        forward = torch.compile(trainer.objective.forward, backend=record_graph, fullgraph=True)
        forward(batch, samples)
    assert len(graph_sources) == 2 and len(set(graph_sources)) == 1


def test_compiled_distances_save_no_differences_for_backward(device, compiler):
    field, saved_bytes = SwitchedField(16, 8).to(device), {}

    def record_storage(tensor):
        saved_bytes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    features = torch.randn(2, 16, 20, 20, device=device, requires_grad=True)
    compiled = torch.compile(field, backend="aot_eager_decomp_partition", fullgraph=True)
    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
        compiled(features)
    assert 0 < sum(saved_bytes.values()) < 2.5 * features.nbytes


def test_only_the_loss_of_a_custom_network_is_compiled(device, compile_counters, tmp_path):
    (tmp_path / "network.py").write_text(UNCOMPILABLE_NETWORK)
    params = ModelParams(network="custom", architecture=None, neighbours=4, noise=0, loss="factor")

    def create_trainer():
        torch.manual_seed(0)
        model = Model(params, custom_code={"network": f"{tmp_path}/network.py:Network"}).to(device)
        return PredictionTrainer(model, make_train_params()), torch.rand(2, 3, 16, 16).to(device)

    assert_compiled_losses_match_eager(create_trainer)
    assert compile_counters["stats"]["unique_graphs"] == 1


@pytest.mark.parametrize(
    ("device_name", "compile_option", "step_count", "expected"),
    [
        ("cuda", None, 154_000, True),
        ("cuda", None, 1000, False),
        ("cpu", None, 154_000, False),
        ("cuda", False, 154_000, False),
        ("cpu", True, 3, True),
    ],
)
def test_only_long_gpu_jobs_compile_by_default(
    device_name, compile_option, step_count, expected, monkeypatch
):
    monkeypatch.setattr("predseg.training.loop._probe_compiler", lambda _: None)
    execution = ExecutionOptions(device_name, compile=compile_option)
    assert should_compile(execution, step_count) == expected


def test_missing_compiler_warns_by_default_and_raises_if_compile_is_true(compiler, monkeypatch):
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", ("no-such-compiler",))
    monkeypatch.setattr(ExecutionOptions, "is_cuda", True)
    with pytest.warns(PredsegWarning, match=r"uncompiled.*C\+\+ compiler"):
        assert not should_compile(ExecutionOptions(), 154_000)
    with pytest.raises(PredsegError, match="compile is true"):
        should_compile(ExecutionOptions(compile=True), 3)
