"""Running a part of the towers that was exported from torch."""

from pathlib import Path

import onnxruntime

from clicktower.arrays import Array


class Graph:
    """An ONNX graph with named inputs and one output."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        # Queries are short; a pool of spinning threads would only take cores from FAISS.
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(
            path.read_bytes(), options, providers=["CPUExecutionProvider"]
        )

    def __call__(self, **inputs: Array) -> Array:
        return self.session.run(None, inputs)[0]
