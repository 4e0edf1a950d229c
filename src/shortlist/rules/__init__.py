"""Scalar rules, written once for every device: order keys, number formats, activations and boxes."""
