"""Run a model over the rows of a large array, on a Dask cluster.

    pip install 'dask[distributed]'
    python dask_inference.py model.onnx rows.npy results.npy [--scheduler tcp://HOST:8786]

The model has one input, and its first axis is the batch. Workers need eggshape, but not the model's files:
the session is pickled with its weights, and each worker compiles it once for its own CPU.
"""

import argparse
from typing import Any

import numpy as np
from distributed import Client, LocalCluster
from numpy.typing import NDArray

from eggshape import onnxruntime as ort


def predict(batch: NDArray[Any], session: ort.InferenceSession) -> NDArray[Any]:
    return session.run(None, {session.get_inputs()[0].name: batch})[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a model over the rows of an array, on Dask.")
    parser.add_argument("model")
    parser.add_argument("rows", help="a .npy file")
    parser.add_argument("results", help="the .npy file to write, with the model's first output")
    parser.add_argument("--batch", type=int, default=256, help="rows in one run")
    parser.add_argument("--scheduler", help="the address of a cluster; without it, a local one is started")
    parser.add_argument("--workers", type=int, help="the processes of a local cluster")
    args = parser.parse_args()

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1  # Dask already runs a task on each core.
    session = ort.InferenceSession(args.model, options)
    rows = np.load(args.rows, mmap_mode="r")
    batches = [np.asarray(rows[start : start + args.batch]) for start in range(0, len(rows), args.batch)]

    cluster = args.scheduler or LocalCluster(n_workers=args.workers, dashboard_address=None)
    with Client(cluster) as client:
        # Sent once to each worker, not with each task.
        shared = client.scatter(session, broadcast=True)
        futures = client.map(predict, client.scatter(batches), session=shared)
        np.save(args.results, np.concatenate(client.gather(futures)))


if __name__ == "__main__":
    main()
