"""Synthetic. What `constructs.py` calls in another file."""

import functools


def doubled(function):
    @functools.wraps(function)
    def twice(*args):
        return function(*args) * 2

    return twice


def halves(x):
    middle = x.shape[-1] // 2
    return x[..., :middle], x[..., middle:]
