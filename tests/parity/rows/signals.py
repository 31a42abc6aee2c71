"""Fourier transforms and audio. PyTorch has no mel filters, so those are checked against transformers'."""

from collections.abc import Callable
from typing import Any

import torch

from parity.draw import EVERY, WIDE, Call, Constant, Draw, Row

SCALINGS = {
    "BX_FFT_SCALE_INVERSE": "backward",
    "BX_FFT_SCALE_BOTH": "ortho",
    "BX_FFT_SCALE_FORWARD": "forward",
}
WINDOWS = {
    "BX_WINDOW_HANN": torch.hann_window,
    "BX_WINDOW_HAMMING": torch.hamming_window,
    "BX_WINDOW_BLACKMAN": torch.blackman_window,
}


def transform(function: Callable[..., torch.Tensor], is_real: bool = False) -> Row:
    def arguments(draw: Draw) -> Call:
        shape = [size + 1 for size in draw.shape(1)]
        axes = draw.axes(len(shape), draw.randint(1, min(3, len(shape))))
        lengths = draw.maybe(draw.several(len(axes), 1, 40))
        x = draw.normal(shape) if is_real or draw.coin(0.2) else draw.complex(shape)
        return Call(x, axes, lengths=lengths, scaling=draw.choice(list(SCALINGS)))

    def reference(
        x: torch.Tensor, axes: list[int], scaling: str, lengths: list[int] | None = None
    ) -> torch.Tensor:
        return function(x, s=lengths, dim=axes, norm=SCALINGS[scaling])

    return Row(reference, arguments, WIDE)


def framing(draw: Draw, frame: int) -> dict[str, Any]:
    return {
        "hop": draw.randint(1, frame // 2),
        "window": Constant(draw.between([draw.randint(frame - 1, frame)], 0.5, 1)),
        "normalized": draw.coin(),
    }


def signal(draw: Draw) -> Call:
    frame = draw.choice((4, 9, 16, 50))
    x = draw.normal([*draw.shape(0, 1)[:1], draw.randint(frame, 200)])
    return Call(
        x, frame, **framing(draw, frame), uncentered=draw.coin(), pad_zeros=draw.coin(), two_sided=draw.coin()
    )


def stft(x: torch.Tensor, frame: int, *, hop: int, window: torch.Tensor, **flags: bool) -> torch.Tensor:
    return torch.stft(
        x,
        frame,
        hop,
        len(window),
        window,
        center=not flags["uncentered"],
        pad_mode="constant" if flags["pad_zeros"] else "reflect",
        normalized=flags["normalized"],
        onesided=not flags["two_sided"],
        return_complex=True,
    )


def powered(draw: Draw) -> Call:
    call = signal(draw)
    return Call(*call.arguments, **call.options, power=draw.choice((1.5, 2, 3)))


def spectra(draw: Draw) -> Call:
    frame = draw.choice((4, 9, 16, 50))
    return Call(draw.complex([2, frame // 2 + 1, draw.randint(2, 9)]), frame, **framing(draw, frame))


def istft(z: torch.Tensor, frame: int, *, hop: int, window: torch.Tensor, normalized: bool) -> torch.Tensor:
    return torch.istft(z, frame, hop, len(window), window, normalized=normalized)


def bands(draw: Draw) -> Call:
    return Call(
        draw.randint(1, 12),
        draw.choice((256, 400)),
        16000,
        dtype=draw.dtype,
        low=draw.choice((0, 80)),
        high=draw.choice((7000, 8000)),
        slaney=draw.coin(),
        equal_areas=draw.coin(),
    )


def mel_filters(mels: int, frame: int, rate: int, **options: Any) -> torch.Tensor:
    from transformers.audio_utils import mel_filter_bank

    norm, scale = "slaney" if options["equal_areas"] else None, "slaney" if options["slaney"] else "htk"
    return torch.from_numpy(
        mel_filter_bank(frame // 2 + 1, mels, options["low"], options["high"], rate, norm, scale)
    ).T


def power_to_db(power: torch.Tensor, **options: float) -> torch.Tensor:
    level = 10 * torch.log10(power.clamp(min=1e-10) / options["reference"])
    return torch.maximum(level, level.amax((-2, -1), keepdim=True) - options["range"])


def windows(draw: Draw) -> Call:
    x = draw.tensor(draw.shape(1))
    axis = draw.axis(x.dim())
    return Call(x, axis, draw.randint(1, x.shape[axis]), draw.randint(1, 5))


ROWS = {
    "fft": transform(torch.fft.fftn),
    "ifft": transform(torch.fft.ifftn),
    "rfft": transform(torch.fft.rfftn, is_real=True),
    "irfft": transform(torch.fft.irfftn),
    "sliding_windows": Row(torch.Tensor.unfold, windows, EVERY),
    "stft": Row(stft, signal, WIDE),
    "spectrogram": Row(
        lambda *given, power, **options: stft(*given, **options).abs() ** power, powered, WIDE
    ),
    "istft": Row(istft, spectra, WIDE),
    "window": Row(
        lambda kind, length, symmetric, **_: WINDOWS[kind](length, not symmetric, dtype=torch.float64),
        lambda draw: Call(
            draw.choice(list(WINDOWS)), draw.randint(0, 30), symmetric=draw.coin(), dtype=draw.dtype
        ),
    ),
    "mel_filters": Row(mel_filters, bands),
    "power_to_db": Row(
        power_to_db, lambda draw: Call(draw.between(draw.shape(2), 0.01, 9), reference=2, range=12), WIDE
    ),
    "db_to_power": Row(
        lambda level, reference: reference * 10 ** (level / 10),
        lambda draw: Call(draw.tensor(draw.shape()), reference=2),
    ),
}
