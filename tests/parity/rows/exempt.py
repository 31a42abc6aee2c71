"""Functions, and whole headers, that have no row, and why."""

REASONS = {
    "it computes nothing": "keep share hoist scope_return borrow variable snapshot scalar integer",
    "its draws cannot be those of PyTorch's generator": (
        "init.h generator uniform normal random_integers bernoulli permutation dropout multinomial"
    ),
    "it takes callbacks; the C tests check it against finite differences and loops": (
        "transform.h custom.h control.h lbfgs.h"
    ),
    "it works on modules or lists, which the C tests check": "inspect.h",
    "every row uses it": "from_host",
    "it only reduces ctc, which has a row": "ctc_loss",
    "it needs a second device": "to_device",
    "it exchanges tensors, and the examples do so with PyTorch": "dlpack.h",
    "its reference is Pillow, against which the models suite checks it": "image.h",
    "PyTorch lacks it": "rotate msle_loss focal_loss contrastive_loss dice_loss tversky_loss",
}

EXEMPT = {name: reason for reason, names in REASONS.items() for name in names.split()}
