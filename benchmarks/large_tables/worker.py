"""Time fits by whichever gslfast is on the path. Reads pickled requests, and answers each."""

import pickle
import resource
import sys
import time

import numpy as np
import scipy.sparse

import gslfast

COLUMNS = "status", "kl", "objective", "mutual_information", "trace"

# Load or compile the kernels of both precisions.
for mean in (0.05, 1):
    gslfast.fit(np.random.default_rng(0).poisson(mean, (900, 800)), 3, max_iterations=3, threads=1)
while sys.stdin.buffer.peek():
    path, k, options = pickle.load(sys.stdin.buffer)
    counts, began = scipy.sparse.load_npz(path), time.process_time()
    fit = gslfast.fit(counts, k, threads=1, **options)
    answer = {"seconds": time.process_time() - began, **{name: getattr(fit, name, None) for name in COLUMNS}}
    answer["bytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.flush()
