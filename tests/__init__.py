"""Settings that must precede the imports of NumPy, torch and librosa. Child processes inherit them."""

import os

# Pytest's workers already fill the cores, and BLAS's idle threads would spin on them.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
