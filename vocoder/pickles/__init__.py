"""Reads pickled files as plain data. Nothing that they name is imported or called."""

from vocoder.pickles.files import load_joblib, load_torch
from vocoder.pickles.reader import Allowance, Instance

__all__ = ["Allowance", "Instance", "load_joblib", "load_torch"]
