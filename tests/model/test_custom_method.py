"""Custom factors and losses: the manual's examples against brute force, and invalid ones."""

import itertools
import math

import pytest
import torch
from safetensors.torch import load_file

from benchmarks import plain
from predseg.api import FactorLoss, PositionLoss, SwitchedField, load_weights
from predseg.errors import InputError
from predseg.model.custom import load_custom_factory
from predseg.model.model import Model
from predseg.model.weights import save_weights
from predseg.training.execution import ExecutionOptions
from predseg.training.self_supervised import train_model
from predseg.training.validation import validate_custom_model
from tests.model.loss_inputs import (
    HEIGHT,
    POSITIONS,
    WIDTH,
    create_features,
    create_generator,
    randomise_field,
)
from tests.support import make_model_params, make_train_params, read_code_blocks

SOURCE = (
    read_code_blocks("own-ideas.md", "python")[1]
    + """

class Learned(SwitchedField):
    def __init__(self, channels, neighbours):
        super().__init__(channels, neighbours)
        self.power = nn.Parameter(torch.full((len(self.offsets), 1, 1), 0.5))

    def compute_energy(self, distances):
        return distances**self.power


class LearnedInfoNCE(InfoNCE):
    def __init__(self, field):
        super().__init__(field)
        self.temperature = nn.Parameter(torch.ones(()))
"""
)
DEGREES = 2.5


@pytest.fixture
def path(tmp_path):
    (tmp_path / "method.py").write_text(SOURCE)
    return tmp_path / "method.py"


@pytest.fixture
def field(path):
    create_field = load_custom_factory("factor", f"{path}:StudentT")
    return randomise_field(create_field(3, 12, degrees=DEGREES))


@pytest.fixture
def features():
    return create_features()


def compute_potential(field, k, first_vector, second_vector):
    """Return eq. 7 with a multivariate Student-t kernel in place of the Gaussian one."""
    prior, precisions = field.prior_logit[k].sigmoid().item(), field.precision[k].tolist()
    differences = (first_vector - second_vector).tolist()
    squared_norm = sum(c * d * d for c, d in zip(precisions, differences, strict=True))
    kernel = (1 + squared_norm / DEGREES) ** (-(DEGREES + len(precisions)) / 2)
    return prior * kernel * math.prod(math.sqrt(1 + 2 * c) for c in precisions) + 1 - prior


@pytest.mark.parametrize("chunk_elements", [1, 2**19])
def test_student_t_position_loss_matches_eq9(chunk_elements, field, features, monkeypatch):
    monkeypatch.setattr("predseg.model.devices._CPU_CHUNK_ELEMENTS", chunk_elements)
    loss, terms = PositionLoss(field, negatives=3, repetitions=2), []
    all_negatives = plain.sample_vectors(loss, features, create_generator())
    for image, repetitions in zip(features, all_negatives, strict=True):
        for negatives, (y, x) in itertools.product(repetitions, POSITIONS):
            likelihoods = [
                math.prod(
                    compute_potential(field, k, vector, image[:, y + sign * dy, x + sign * dx])
                    for k, (dy, dx) in enumerate(field.offsets)
                    for sign in (1, -1)
                    if (y + sign * dy, x + sign * dx) in POSITIONS
                )
                for vector in (image[:, y, x], *negatives)
            ]
            terms.append(-math.log(likelihoods[0] / sum(likelihoods)))
    expected = sum(terms) / (len(features) * len(POSITIONS))
    assert loss(features, create_generator()).item() == pytest.approx(expected)


def test_infonce_matches_its_definition(path, field, features):
    loss = load_custom_factory("loss", f"{path}:InfoNCE")(field, negatives=2, temperature=0.5)
    torch.manual_seed(2)
    vectors, terms = features.movedim(1, 3).reshape(-1, 3), []
    negatives = [vectors[torch.randperm(len(vectors))].view(2, HEIGHT, WIDTH, 3) for _ in range(2)]
    for (b, image), (y, x) in itertools.product(enumerate(features), POSITIONS):
        for k, (dy, dx) in enumerate(field.offsets):
            if (y + dy, x + dx) in POSITIONS:
                others = image[:, y + dy, x + dx], *(negative[b, y, x] for negative in negatives)
                scores = [compute_potential(field, k, image[:, y, x], v) ** 2 for v in others]
                terms.append(-math.log(scores[0] / sum(scores)))
    torch.manual_seed(2)
    assert loss(features).item() == pytest.approx(sum(terms) / len(terms))


@pytest.mark.parametrize("create_loss", [FactorLoss, lambda field: PositionLoss(field, 3, 2)])
def test_the_parameters_of_an_energy_get_exact_gradients(create_loss, path, features, monkeypatch):
    monkeypatch.setattr("predseg.model.devices._CPU_CHUNK_ELEMENTS", 1)
    field = load_custom_factory("factor", f"{path}:Learned")(3, 4).double()
    loss, inputs = create_loss(field), tuple(field.parameters())
    assert torch.autograd.gradcheck(lambda *_: 3 * loss(features, create_generator()), inputs)
    # The square root has no derivative at the distance 0 of equal features.
    constant_features = torch.ones_like(features).requires_grad_()
    gradients = torch.autograd.grad(loss(constant_features), (constant_features, *inputs))
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_a_loss_with_parameters_trains_them_and_resumes_exactly(path, crop_file, tmp_path):
    def train(step_count, checkpoint_name):
        params = make_train_params(steps=step_count, patch=16, batch=2, schedule="constant")
        execution = ExecutionOptions(checkpoint=tmp_path / checkpoint_name)
        code = {"loss": f"{path}:LearnedInfoNCE"}
        return train_model(make_model_params(loss="mine"), params, crop_file, execution, code)[1]

    expected_losses = train(6, "whole")
    train(3, "resumed")
    assert (train(6, "resumed") == expected_losses).all()
    assert load_file(tmp_path / "whole")["model/losses.0.temperature"] != 1


def test_weights_restore_a_factors_arguments_and_reject_other_code(path, tmp_path):
    update = {"factor": "student", "factor_args": {"degrees": 7}}
    params, reference = make_model_params().model_copy(update=update), f"{path}:StudentT"
    model, weights = Model(params, custom_code={"factor": reference}), tmp_path / "weights"
    save_weights(weights, model, {})
    images = torch.rand(1, 3, 12, 12)
    assert torch.equal(load_weights(weights, factor=reference)[0](images), model(images))
    with pytest.raises(InputError, match=r"--factor FILE\.py:StudentT"):
        load_weights(weights)
    with pytest.raises(InputError, match="of the class StudentT"):
        load_weights(weights, factor=f"{path}:Learned")
    path.write_text(SOURCE.replace("(2 * distances", "(2.1 * distances"))
    with pytest.raises(InputError, match="log-odds differ"):
        load_weights(weights, factor=reference)


@pytest.mark.parametrize(
    ("component", "method", "message"),
    [
        ("factor", "def compute_energy(self, d): return d.sum()", "input's shape"),
        ("factor", "def compute_energy(self, d): return (1 - d).log()", "NaN"),
        ("factor", "def compute_energy(self, d): return d.missing", r"line \d+: AttributeError"),
        ("factor", "def forward(self, f): return 2 * super().forward(f)", "overrides or hooks"),
        ("loss", "def forward(self, f): return self.field(f).sum((1, 2, 3))", "must be a scalar"),
        ("loss", "def forward(self, f): return self.field(f).mean()", "NaN or infinite"),
        ("loss", "def forward(self, f): return f.mean()", "no trainable parameter"),
        ("loss", "def __init__(self): pass", "TypeError"),
    ],
)
def test_validation_names_the_fault(component, method, message, path):
    base_class = {"factor": "SwitchedField", "loss": "InfoNCE"}[component]
    path.write_text(f"{SOURCE}\nclass Faulty({base_class}):\n    {method}")
    params = make_model_params(loss="position").model_copy(update={component: "mine"})
    with pytest.raises(InputError, match=f"Faulty.*{message}"):
        validate_custom_model(params, make_train_params(patch=16), {component: f"{path}:Faulty"})


def test_a_factor_must_be_a_switched_field(path):
    with pytest.raises(InputError, match=f"must create a {SwitchedField.__name__}, not a InfoNCE"):
        load_custom_factory("factor", f"{path}:InfoNCE")(3, 4)
