import subprocess
import sys
from pathlib import Path

import borax
import numpy as np
import pytest
from borax import nn, optim

PHOTO = Path(__file__).parents[2] / "assets" / "chelsea.png"


class Net(nn.Module):
    def __init__(self):
        self.layers = [nn.Dense(4, 16), nn.BatchNorm(16), nn.Dropout(0.1)]
        self.head = nn.Chain(nn.relu, nn.Dense(16, 2))
        self.scale = borax.variable(1.0)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.head(x) * self.scale


def samples(device, count=64):
    x = borax.random.Generator(1, device).normal((count, 4))
    return x, (x[:, 0] > 0).astype(borax.int64)


def trained(device, transform, steps=30):
    borax.random.seed_layers(3)
    model = Net().to(device).train()
    optimizer = optim.AdamW(model, 0.03, schedule=optim.Schedule("cosine", steps))

    def step(x, y):
        loss, grads = borax.value_and_grad(lambda m: nn.cross_entropy(m(x), y))(model)
        optimizer.step(grads)
        return loss

    step = transform(step)
    return model, optimizer, [step(*samples(device)).item() for _ in range(steps)]


def test_compiled_training_follows_eager_training(device):
    eager, compiled = (trained(device, transform)[2] for transform in (lambda f: f, borax.compile))
    assert eager[-1] < eager[0] / 3
    np.testing.assert_allclose(compiled, eager, rtol=1e-3)


def test_a_compiled_model_follows_its_mode_and_members(device):
    model, (x, _) = Net().to(device), samples(device)
    compiled = borax.compile(model)
    compiled(x)
    model.train()
    assert compiled(x).tolist() != compiled(x).tolist()
    model.eval()
    np.testing.assert_allclose(compiled(x), model(x), atol=1e-5)
    model.head = nn.Dense(16, 5).to(device)
    assert compiled(x).shape == (64, 5)


def test_saving(device, tmp_path):
    model, optimizer, _ = trained(device, lambda f: f, steps=2)
    x, _ = samples(device)
    model.eval().save(tmp_path / "weights.safetensors")
    optimizer.save_checkpoint(tmp_path / "checkpoint.safetensors")
    resumed = Net().to(device)
    optim.AdamW(resumed, 0.03, schedule=optim.Schedule("cosine", 2)).load_checkpoint(
        tmp_path / "checkpoint.safetensors"
    )
    loaded = Net().load(tmp_path / "weights.safetensors"), Net().load_state_dict(model.state_dict())
    for other in (resumed, *loaded):
        assert other.to(device)(x).tolist() == model(x).tolist()
    assert {"scale", "layers.0.weight", "head.1.bias"} <= model.parameters().keys()


def test_export_and_quantize(device, tmp_path):
    model, (x, y) = trained(device, lambda f: f)[0].eval(), samples(device)
    expected = model(x)
    assert "Dense" in model.summary(x)
    borax.export(model, tmp_path / "net.onnx", x[:2])
    np.testing.assert_allclose(
        borax.models.load(tmp_path / "net.onnx", device=device)(x), expected, atol=1e-4
    )
    assert borax.evaluate(model, borax.data.from_arrays(x, y))["top1"] > 0.9
    assert borax.quantize(model, [x])["quantized"] == 2
    assert 0 < abs(model(x) - expected).max() < abs(expected).max() / 10


def test_mistakes_with_modules():
    model = Net()
    with pytest.raises(borax.Error, match="mode"):
        optim.SGD(model, 0.1).step(borax.grad(lambda m: m(samples("cpu")[0]).sum())(model))
    model.later = []
    model.later.append(nn.Dense(1, 1))
    with pytest.raises(TypeError, match="fill it first"):
        model.parameters()
    with pytest.raises(borax.ArgumentError):
        model.itself = model
    with pytest.raises(TypeError, match=r"borax\.variable"):
        optim.SGD([borax.ones(2)], 0.1)


def test_a_zoo_model_takes_a_layer_of_ones_own(device):
    model = borax.models.create("resnet18", device=device)
    model.layer4[1] = nn.Chain(lambda x: x * 0)
    model.fc = nn.Chain(nn.Dense(512, 3, bias=False)).to(device)
    assert model(borax.ones((1, 3, 32, 32), device=device)).tolist() == [[0, 0, 0]]


def test_sequences(device):
    x = borax.ones((5, 2, 4), device=device)
    assert [y.shape for y in nn.LSTM(4, 3).to(device)(x)] == [(5, 2, 3), (1, 2, 3), (1, 2, 3)]
    assert nn.Chain(nn.MultiHeadAttention(4, 2), nn.TransformerBlock(4, 2, 8)).to(device)(x).shape == x.shape


def test_train_predict_and_export(device, tmp_path):
    random = np.random.default_rng(0)
    for name, level in (("dark", 0), ("light", 150)):
        (tmp_path / "data" / name).mkdir(parents=True)
        for i in range(16):
            pixels = random.integers(level, level + 100, (28, 28, 3), np.uint8)
            borax.io.write_image(tmp_path / "data" / name / f"{i}.png", pixels)
    options = {"from_scratch": True, "device": device, "epochs": 6, "batch": 8}

    def interrupt(news):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        borax.train("lenet", tmp_path / "data", tmp_path / "run", progress=interrupt, **options)
    assert borax.train("lenet", tmp_path / "data", tmp_path / "run", resume=True, **options)["top1"] == 1
    borax.export(tmp_path / "run", tmp_path / "run.onnx")
    for source in ("run", "run.onnx"):
        assert borax.Predictor(tmp_path / source, device=device).classify(pixels)[0][0] == "light"


def test_the_photo_is_a_cat(device):
    try:
        predictor = borax.Predictor("resnet18", device=device)
    except borax.NetworkError as error:
        pytest.skip(f"resnet18 cannot be downloaded: {error}")
    assert "cat" in predictor.classify(PHOTO)[0][0]


def test_the_command():
    assert borax.__version__ in subprocess.check_output(
        [sys.executable, "-m", "borax", "--version"], text=True
    )
