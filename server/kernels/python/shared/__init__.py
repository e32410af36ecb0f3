"""The code that all generated kernels share.

A module of kernels starts with `header.py`, and gets a copy of each definition here that it uses. Two blank
lines part the definitions.
"""
