"""Host tools: simulation, training and layout checks."""

import os

# NumPy's products here are small, and its idle threads would spin on the cores that training needs.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
