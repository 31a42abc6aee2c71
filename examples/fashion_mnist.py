"""The convnet of fashion_mnist.c, compiled as one step: python fashion_mnist.py [STEPS]"""

import sys

import borax
from borax import data, nn, optim

steps, device = int(sys.argv[1]) if len(sys.argv) > 1 else 2000, borax.best_device()
stages = [
    nn.Chain(nn.Conv(a, b, (3, 3), padding=1), nn.MaxPool((2, 2)), nn.BatchNorm(b), nn.relu)
    for a, b in ((1, 16), (16, 32))
]
model = nn.Chain(*stages, nn.Flatten(), nn.Dropout(0.2), nn.Dense(32 * 7 * 7, 10)).to(device).train()
optimizer = optim.AdamW(model, lr=5e-3, schedule=optim.Schedule("one_cycle", steps))


@borax.compile
def step(images: borax.Array, labels: borax.Array) -> None:
    optimizer.step(borax.grad(lambda m: nn.cross_entropy(m(images), labels))(model))


training, test = data.open("/usr/share/datasets/fashion-mnist")
prepare = {"height": 28, "width": 28, "channels": 1, "crop_pct": 1, "mean": [0.286], "std": [0.353]}
loader = data.Loader(training, 64, shuffle=True, drop_last=True, device=device, preprocess=prepare)
for images, labels in loader.take(steps):
    step(images, labels)
print(f"test accuracy {borax.evaluate(model, test, preprocess=prepare)['top1']:.1%} on {device}")
