"""Exporting a network to ONNX, so that searching runs it without torch."""

import io
import warnings
from pathlib import Path

import torch


def write_graph(
    module: torch.nn.Module, inputs: dict[str, torch.Tensor], varying: dict[str, dict[int, str]], path: Path
) -> None:
    """Trace it on those inputs. `varying` names the dimensions, beyond the first, whose size may change."""
    graph = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but its successor is many seconds slower and records file paths.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            graph,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes={name: {0: "queries"} | varying.get(name, {}) for name in (*inputs, "output")},
            dynamo=False,
        )
    path.write_bytes(graph.getvalue())
