import asyncio
import dataclasses
import gc
import time
from concurrent.futures import ThreadPoolExecutor

import borax
import numpy as np
import pytest


@dataclasses.dataclass(frozen=True)
class Line:
    slope: object
    rest: object


def test_gradients_keep_their_containers(device):
    x = borax.asarray([1.0, 2.0], device=device)

    def loss(p):
        return (p.slope * x).sum() + p.rest["b"][0].sum() * 3, "aux"

    (value, aux), grads = borax.value_and_grad(loss, has_aux=True)(Line(x, {"b": [x, x], "c": None}))
    assert (value.item(), aux) == (14, "aux")
    assert borax.tree.map(borax.Array.tolist, grads) == Line([1, 2], {"b": [[3, 3], [0, 0]], "c": None})
    assert borax.grad(borax.grad(lambda v: v**3))(2.0).item() == 12
    assert [g.tolist() for g in borax.grad(lambda a, b: a @ (2 * b), (0, 1))(x, x)] == [[2, 4]] * 2


def test_transforms_nest(device):
    def f(w, x):
        return borax.sin(w["a"] * x).sum()

    w, xs = np.array([0.5, 2.0]), np.arange(6.0).reshape(3, 2)
    given = {"a": borax.asarray(w, device=device)}, borax.asarray(xs, device=device)
    per_sample = borax.vmap(borax.grad(f), in_axes=(None, 0), out_axes=1)
    for function in (per_sample, borax.compile(per_sample)):
        np.testing.assert_allclose(function(*given)["a"], (xs * np.cos(w * xs)).T)
    for inner in (borax.compile(f), borax.checkpoint(f)):
        np.testing.assert_allclose(borax.grad(inner)(*given)["a"], (xs * np.cos(w * xs)).sum(0))
    np.testing.assert_allclose(borax.jvp(borax.sin, (given[1],), (xs,))[1], xs * np.cos(xs))
    np.testing.assert_allclose(borax.vjp(borax.sin, given[1])[1](xs)[0], xs * np.cos(xs))


def test_compile_traces_once(device):
    traces, count = [], borax.variable(borax.zeros((), device=device))

    @borax.compile
    def f(x, *, scale):
        traces.append(repr(x))
        count[...] = count + 1
        return {"y": x * scale, "parts": [x + 1, x + 2]}

    x = borax.asarray([1.0, 2.0], device=device)
    assert [f(x + i, scale=2)["y"].tolist() for i in range(3)] == [[2, 4], [4, 6], [6, 8]]
    assert (len(traces), count.item()) == (1, 3)
    assert f(x, scale=3)["y"].tolist() == [3, 6]
    assert f(x[:1], scale=3)["parts"][1].tolist() == [3]


@pytest.mark.parametrize("transform", [borax.compile, borax.vmap, borax.checkpoint])
def test_many_results(transform):
    results = transform(lambda x: [x + i for i in range(100)])(borax.zeros(1))
    assert [y.item() for y in results] == list(range(100))


@pytest.mark.parametrize("transform", [borax.compile, borax.vmap, borax.grad, borax.checkpoint])
def test_an_exception_comes_back(transform):
    error = KeyError("mine")

    def fail(x):
        raise error

    with pytest.raises(KeyError) as caught:
        transform(borax.compile(fail))(borax.ones(2))
    assert caught.value is error

    def recover(x):
        with pytest.raises(borax.ShapeError):
            borax.ones(2) + borax.ones(3)
        return (x * 2).sum()

    assert transform(recover)(borax.ones(1)).item() == 2


def test_a_traced_array_cannot_be_read_or_escape():
    escaped = []
    borax.compile(escaped.append)(borax.ones(2))
    with pytest.raises(borax.TransformError):
        (escaped[0] + 1).tolist()
    with pytest.raises(borax.TransformError):
        borax.compile(lambda x: x if x.sum() > 0 else -x)(borax.ones(2))


def test_threads(device):
    def cube(x):
        square = x * x
        time.sleep(0.001)
        return square * x

    compiled = borax.compile(borax.grad(cube))

    def work(i):
        x = borax.full((), float(i), device=device)
        return borax.grad(cube)(x).item(), compiled(x).item()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(60))) == [(3 * i * i,) * 2 for i in range(60)]


def test_tasks(device):
    async def square(x):
        y = x @ x
        await asyncio.sleep(0)
        return (y + x @ x).sum()

    async def work(i):
        x = borax.full((1, 1), float(i), device=device)
        with borax.precision("bf16" if i % 2 else "full"):
            gradient = await borax.grad(square)(x)
            return gradient.item(), (x @ x).dtype

    async def main():
        return await asyncio.gather(*map(work, range(60)))

    assert asyncio.run(main()) == [(4 * i, borax.bfloat16 if i % 2 else borax.float32) for i in range(60)]


def test_arrays_in_cycles_are_collected(device):
    gc.collect()
    x, most = borax.arange(2.0**20, device=device), 0
    before = borax.memory_info(device)["live_bytes"]
    for _ in range(150):
        cycle = [x + 1]
        cycle.append(cycle)
        most = max(most, borax.memory_info(device)["live_bytes"] - before)
    assert most < 300e6
