"""Reads pickled files as plain data. Nothing that they name is imported or called."""

from vocoder.pickles.files import load_torch, read_pickle, read_torch
from vocoder.pickles.reader import Instance

__all__ = ["Instance", "load_torch", "read_pickle", "read_torch"]
