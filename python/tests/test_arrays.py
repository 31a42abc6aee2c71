"""Each expression runs in Borax and in NumPy, which follows the same standard."""

import pickle

import borax
import numpy as np
import pytest

RANDOM = np.random.default_rng(0)
INPUTS = {
    "x": RANDOM.normal(size=(3, 4, 5)),
    "v": RANDOM.normal(size=5),
    "m": RANDOM.normal(size=(2, 3, 3)),
    "i": np.array([2, 0, -1, 2]),
    "z": RANDOM.normal(size=(4, 6)) + 1j * RANDOM.normal(size=(4, 6)),
    "e": np.array([0.0, -0.0, 1.0, -1.0, 2.0, 5e-324, 3e-308, 1e308, np.inf, -np.inf]),
    "none": np.zeros((0, 3)),
}
EXPRESSIONS = """
1 - x * 2 / v; x @ v; x ** 2 % 3; 2 ** -abs(x); i // 2; (i << 2) ^ ~i; (x > 0) & True; z * 2j; i == 2; +x
x[1]; x[-1, ::-2]; x[..., None, 1:3]; x[5:]; x[-9::-1]; x[()]; x[i]; x[:, i, i]; x[i, :, i]; x[0, :, i]
x[x > 0]; x[:, x[0] > 0]; x[x[..., 0] > 0, 1]; x[i[:, None], i]; x[[0, 1]]; x[True]; x[i[0]]; m.mT; z.T
xp.sum(x); xp.sum(x, axis=(0, -1), keepdims=True); xp.sum(x, axis=()); xp.prod(i); xp.sum(none, axis=0)
xp.mean(x, axis=1); xp.var(x); xp.std(x, axis=0, correction=1); xp.max(x, axis=-1); xp.argmin(x)
xp.argmax(x, axis=1, keepdims=True); xp.any(x > 2); xp.all(none); xp.count_nonzero(i); xp.sum(v[0])
xp.cumulative_sum(x, axis=1, include_initial=True); xp.cumulative_prod(v); xp.diff(x, n=2, axis=1)
xp.sort(x, axis=1); xp.argsort(v); xp.searchsorted(xp.sort(v), x, side="right"); xp.nonzero(x > 0)
xp.unique_all(i); xp.where(x > 0, x, 0.0); xp.clip(x, -0.5, v * v); xp.clip(i, max=1); xp.round(x * 3)
xp.log2(abs(x)); xp.log10(abs(x)); xp.hypot(x, v); xp.logaddexp(e[:, None], e); xp.signbit(e)
xp.copysign(2.0, e); xp.nextafter(e[:, None], e) == NEXT; xp.atan2(x, v); xp.conj(z); xp.imag(z); xp.abs(z)
xp.concat([x, x], axis=None); xp.stack([v, v], axis=1); xp.unstack(x, axis=1); xp.expand_dims(v, axis=-1)
xp.squeeze(x[:1], axis=0); xp.flip(x); xp.flip(v[0]); xp.roll(x, 2); xp.roll(x, (1, -2), axis=(0, 2))
xp.moveaxis(x, (0, 1), (2, 0)); xp.tile(v, (2, 2)); xp.repeat(x, 2); xp.repeat(x, abs(i), axis=1)
xp.take(x, i, axis=2); xp.take_along_axis(x, i[None, :, None], axis=1); xp.broadcast_arrays(x, v)
xp.reshape(x, (-1, 6)); xp.meshgrid(v, v[:2], v[:3]); xp.triu(x, k=1); xp.astype(x, xp.int32)
xp.arange(7, -3, -2); xp.arange(3, 1); xp.arange(0, 1, 0.25, dtype=xp.float64); xp.full((2,), 2**62 + 1)
xp.linspace(0, 1, 4, endpoint=False, dtype=xp.float64); xp.eye(3, 4, k=1, dtype=xp.int8); xp.full_like(x, 2)
xp.asarray([[1, 2], [3, 4]]); xp.asarray([v, v]); xp.asarray([True]); xp.asarray([1j], dtype=xp.complex128)
xp.tensordot(x, x, axes=([0, 2], [0, 2])); xp.vecdot(z, z); xp.linalg.cross(m, m.mT); xp.linalg.outer(v, v)
xp.linalg.inv(m); xp.linalg.det(m); xp.linalg.slogdet(m); xp.linalg.solve(m, m.mT); xp.linalg.svdvals(x)
xp.linalg.cholesky(m @ m.mT, upper=True); xp.linalg.eigvalsh(m + m.mT); xp.linalg.pinv(x); xp.linalg.trace(m)
xp.linalg.matrix_rank(x); xp.linalg.matrix_power(m, -3); xp.linalg.matrix_norm(x, ord=1, keepdims=True)
xp.linalg.matrix_norm(x); xp.linalg.vector_norm(x, axis=1, ord=3); xp.einsum("ijk,k->ji", x, v)
xp.fft.fft(z, n=5); xp.fft.ifftn(z, norm="ortho"); xp.fft.rfftn(x); xp.fft.irfft(z); xp.fft.hfft(z)
xp.fft.ihfft(v); xp.fft.fftshift(x); xp.fft.ifftshift(v)
"""


def evaluate(expression, xp, device=None):
    given = INPUTS | {"NEXT": np.nextafter(INPUTS["e"][:, None], INPUTS["e"])}
    names = {name: xp.asarray(value, device=device, copy=True) for name, value in given.items()}
    *statements, last = expression.split(";")
    exec(";".join(statements), names | {"xp": xp})
    result = eval(last, names | {"xp": xp})
    return result if isinstance(result, tuple | list) else [result]


UPDATES = ["x[1] = v", "x[-1, ::-2] = 7", "x[x > 0] = 0", "x[i[:2], :, 1] = v[:4]", "x[1:] += v", "x *= x"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "expression",
    [e for line in EXPRESSIONS.strip().splitlines() for e in line.split("; ")] + [f"{u};x" for u in UPDATES],
)
def test_agrees_with_numpy(expression, device):
    for ours, theirs in zip(evaluate(expression, borax, device), evaluate(expression, np), strict=True):
        assert isinstance(ours, borax.Array)
        assert (ours.shape, str(ours.dtype)) == (theirs.shape, theirs.dtype.name)
        if theirs.dtype.kind in "bi":
            assert ours.tolist() == theirs.tolist()
        np.testing.assert_allclose(np.asarray(ours), theirs, rtol=1e-9, atol=1e-12)


def test_limits_and_promotion():
    for name in ("float16", "float32", "float64", "complex64"):
        ours, theirs = borax.finfo(getattr(borax, name)), np.finfo(name)
        assert (ours.eps, ours.max, ours.smallest_normal) == (theirs.eps, theirs.max, theirs.smallest_normal)
    assert borax.result_type(borax.int8, borax.int32, 1) is borax.int32
    assert borax.result_type(borax.float32, borax.float64) is borax.float64
    assert (borax.ones(2) + borax.ones((), dtype=borax.float64)).dtype is borax.float64
    assert not borax.can_cast(borax.int32, borax.float64)


def test_an_update_reaches_no_other_array(device):
    source = np.ones(3, np.float32)
    x = borax.asarray(source, device=device)
    others = [x[:], x[...], x.reshape(3), x.astype(x.dtype), +x, x.to_device(device)]
    source[0] = 5
    x += 1
    assert x.tolist() == [2, 2, 2]
    assert all(other.tolist() == [1, 1, 1] for other in others)


def test_exchange(device):
    source = np.arange(6.0).reshape(2, 3).T
    x = borax.from_dlpack(source).to_device(device)
    assert np.from_dlpack(x, device="cpu").tolist() == source.tolist()
    assert pickle.loads(pickle.dumps(x)).tolist() == source.tolist()
    assert np.shares_memory(np.from_dlpack(borax.from_dlpack(source), copy=False), source)
    assert isinstance(source + x, borax.Array)
    assert borax.asarray(np.array([-3, 4], np.int16)).tolist() == [-3, 4]
    assert repr(borax.asarray([[1, 2], [3, 4]])) == "Array([[1, 2],\n       [3, 4]], dtype=int64)"


def test_exchange_with_pytorch(device):
    torch = pytest.importorskip("torch")
    source = torch.arange(6.0, device=str(device))
    assert torch.from_dlpack(borax.from_dlpack(source) * 2).equal(source * 2)
    copied = borax.asarray(source)
    source += 1
    assert (copied.device, copied.tolist()) == (device, list(range(6)))


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ("x + i", ValueError),
        ("x[3]", IndexError),
        ("x[0, 0, 0, 0]", IndexError),
        ("x[1.5]", IndexError),
        ("x[i + 9].tolist()", IndexError),
        ("x[v > 0]", IndexError),
        ("bool(x)", ValueError),
        ("x + 'a'", TypeError),
        ("x == [1]", TypeError),
        ("xp.exp(None)", ValueError),
        ("xp.exp()", TypeError),
        ("xp.zeros((1,) * 9)", ValueError),
        ("xp.zeros(2, dtype=float)", TypeError),
        ("xp.Array()", TypeError),
        ("xp.zeros(2, device='tpu')", ValueError),
        ("xp.zeros(2**50) + xp.arange(2**50)", MemoryError),
        ("xp.asarray([[1], [2, 3]])", ValueError),
        ("xp.asarray('a')", TypeError),
        ("i /= 2;i", TypeError),
        ("xp.asarray([300], dtype=xp.uint8)", OverflowError),
        ("xp.sum(x, axis=2**40)", OverflowError),
        ("xp.nn.cross_entropy(x, x, reduce=1)", TypeError),
        ("xp.nn.mse_loss(x, x, reduction='')", ValueError),
        ("xp.io.load('/absent')", OSError),
        ("xp.linalg.inv(m * 0).tolist()", ArithmeticError),
    ],
)
def test_misuse_raises(expression, error, device):
    with pytest.raises(error):
        evaluate(expression, borax, device)
    assert borax.ones(2, device=device).sum().item() == 2
