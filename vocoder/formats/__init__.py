"""The files that arrays are kept in. No code in them runs, and no size that they claim is trusted.

Each reader takes a file that `vocoder.files.reading` has opened.
"""
