"""What the command line does, as functions: predict, train, evaluate, export and quantize."""

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import Any

from . import _c
from ._array import Array
from ._creation import asarray
from ._dtypes import DType, int8
from ._transforms import _UNMAPPED
from .data import Dataset
from .data import open as open_data
from .nn._module import Module, Native

__all__ = ["Predictor", "evaluate", "export", "predict", "quantize", "train"]

_Path = str | PathLike[str]
_Progress = Callable[[dict[str, Any]], object]


class Predictor:
    """A model with its task, labels and preprocessing. Many threads may use one at once."""

    def __init__(
        self, source: _Path | Module, *, device: str = "auto", task: str | None = None, compile: bool = False
    ) -> None:
        """`source` is as for `models.load`, or a model, which stays on its own device."""
        if isinstance(source, Module):
            self._handle = _c.predictor_new(source._handle, None, task=task, compile=compile)
        else:
            self._handle = _c.predictor_load(source, device=device, task=task, compile=compile)
        self.model = source if isinstance(source, Module) else Native(_c.predictor_model(self._handle))
        self.task = _c.predictor_task(self._handle)
        config = _c.predictor_config(self._handle)
        self.labels = [_c.config_label(config, i) or str(i) for i in range(_c.config_class_count(config))]

    def __call__(self, image: Any, *, threshold: float | None = None) -> Array:
        """Probabilities, values, a mask, boxes or an embedding, for a file or uint8 [height, width, 3]."""
        return _c.predict(self._handle, _pixels(image), threshold=threshold)

    def classify(self, image: Any, k: int = 5) -> list[tuple[str, float]]:
        """The `k` likeliest labels, with their probabilities."""
        if self.task not in ("classify", "multi_label"):
            raise ValueError(f"this model's task is to {self.task}: call the predictor itself")
        probabilities = self(image)
        best, classes = _c.top_k(probabilities, 0, min(k, probabilities.size))
        return [(self.labels[i], p) for i, p in zip(classes.tolist(), best.tolist(), strict=True)]

    def draw(self, image: Any, result: Array) -> Array:
        """The image with a mask or boxes on it."""
        return _c.predictor_draw(self._handle, _pixels(image), result)


def _pixels(image: Any) -> Array:
    return _c.read_image(image) if isinstance(image, str | PathLike) else asarray(image)


def predict(source: _Path | Module, image: Any, *, device: str = "auto") -> Array:
    """One prediction. For more, keep a `Predictor`."""
    return Predictor(source, device=device)(image)


def _figures(result: dict[str, Any]) -> dict[str, Any]:
    metrics = result.pop("metrics")
    return result | {item["name"]: item["value"] for item in metrics["items"][: metrics["count"]]}


def _reporter(progress: _Progress | None) -> _Progress:
    """There always is one, since Python only notices Ctrl-C while it runs."""

    def report(news: dict[str, Any]) -> None:
        if progress:
            progress(
                news | {part: news[part] and _figures(news[part]) for part in ("training", "validation")}
            )

    return report


def train(
    model: _Path | Module,
    data: _Path | Dataset,
    out: _Path,
    *,
    validation: Dataset | None = None,
    from_scratch: bool = False,
    device: str = "auto",
    progress: _Progress | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Trains a model for the data's task, writes the run to the folder `out`, and gives its figures.

    A name or a folder gets a new head for the data. A module is trained as it is, on its own device.
    `options` are those of bx_train_opts, such as epochs, batch, lr and resume. An exception from `progress`,
    or Ctrl-C, stops the run after writing a checkpoint.
    """
    _c.train_check(out, resume=options.get("resume"), overwrite=options.get("overwrite"))
    if not isinstance(data, Dataset):
        data, held_out = open_data(data)
        validation = held_out if validation is None else validation
    if isinstance(model, Module):
        model._check_containers()
        handle = model._handle
    else:
        settings = {"device": device, "seed": options.get("seed")}
        handle = _c.model_for_data(model, data._handle, model=settings, from_scratch=from_scratch)
        options["head"] = None if from_scratch else _c.model_head(handle)
    held = None if validation is None else validation._handle
    config = _c.model_config(handle)
    return _figures(
        _c.train(
            handle,
            data._handle,
            held,
            out,
            config=config,
            progress=_reporter(progress),
            result=True,
            **options,
        )
    )


def evaluate(
    model: Module,
    data: Dataset,
    *,
    preprocess: dict[str, Any] | None = None,
    batch: int | None = None,
    progress: _Progress | None = None,
) -> dict[str, Any]:
    """The task's figures, such as "top1" and "loss". A zoo model's own preprocessing is the default."""
    if preprocess is None and (config := _c.model_config(model._handle)):
        preprocess = _c.config_preprocess(config)
    return _figures(
        _c.evaluate(
            model._handle, data._handle, preprocess=preprocess, batch=batch, progress=_reporter(progress)
        )
    )


def export(
    model: _Path | Module | Predictor,
    path: _Path,
    *examples: Array,
    batch_axes: Sequence[int | None] | None = None,
    opset: int | None = None,
    fixed_batch: bool = False,
) -> None:
    """Writes an ONNX file that takes any batch size.

    A module needs an example of each input, whose batch axis is the first unless `batch_axes` says otherwise.
    Anything else is exported as `borax export` does it, with its labels and preprocessing.
    """
    if batch_axes is not None and len(batch_axes) != len(examples):
        raise ValueError(f"there are {len(batch_axes)} batch axes for {len(examples)} examples")
    options: dict[str, Any] = {"opset": opset, "fixed_batch": fixed_batch}
    if batch_axes:
        options["batch_axes"] = [_UNMAPPED if axis is None else axis for axis in batch_axes]
    if isinstance(model, Module) and examples:
        _c.onnx_export(model._handle, examples, path, **options)
        return
    predictor = model if isinstance(model, Predictor) else Predictor(model, device="cpu")
    handle, config = predictor._handle, _c.predictor_function_config(predictor._handle)
    names = [_c.predictor_output_name(handle, i) for i in range(_c.predictor_output_count(handle))]
    if not examples:
        sizes, like = _c.config_preprocess(config), next(iter(predictor.model.parameters().values()))
        shape = (1, sizes["channels"], sizes["height"], sizes["width"])
        examples = (_c.zeros(shape, device=like.device),)
    outputs = (lambda inputs: _c.predictor_function(inputs, len(names), handle), len(names))
    _c.onnx_export_function(outputs, examples, len(names), path, output_names=names, config=config, **options)


def quantize(
    model: Module, batches: Iterable[Array], *, dtype: DType = int8, tolerance: float | None = None
) -> dict[str, Any]:
    """Makes a module's convolutions and dense layers 8-bit, in place, and gives figures on the error.

    `batches` are typical inputs on its device: a hundred images or so in all. Compile it to get the speed.
    """
    return _c.module_quantize(model._handle, list(batches), dtype=dtype, tolerance=tolerance)
