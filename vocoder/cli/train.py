"""Train a voice on a folder of recordings. The same command resumes it."""

import argparse

from vocoder.train.command import add_arguments, train

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace) -> int:
    train(args)
    return 0
