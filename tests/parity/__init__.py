"""Comparisons of Borax with PyTorch and timm. Run them with scripts/parity."""
