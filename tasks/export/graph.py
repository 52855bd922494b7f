"""One ONNX graph from a query's tokens to its vectors: the release's own, with its token table in front."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

from clicktower.arrays import Array
from clicktower.readers import QUERY_GRAPH, TABLE
from clicktower.tasks.export.source import Source
from clicktower.token_table import QueryTable

# A protobuf message holds under 2 GB, so larger weights go in a file beside the graph.
MAX_INLINE_BYTES = 1500 << 20

# These do as QueryTable does, in ONNX's text format. Row -1 stands for every unknown token, and weighs
# nothing. It is always added, so that no tensor is ever empty.
_WEIGH = """
    padded_rows = Concat <axis = 0> (key_rows, last)
    rows, firsts = Unique <sorted = 1> (padded_rows)
    half_vectors = Gather (table_vectors, rows)
    row_vectors = Cast <to = 1> (half_vectors)
    row_weights = Gather (table_weights, rows)
    weighted = Mul (row_vectors, row_weights)
    magnitudes = Abs (weighted)
    largest = ReduceMax <keepdims = 0> (magnitudes)
    known = Sign (largest)
"""
_BEFORE = {
    "sum": _WEIGH + "pooled = ReduceSum (weighted, zero)",
    "mean": _WEIGH
    + """
    total = ReduceSum (weighted, zero)
    padded_count = Shape (rows)
    count = Sub (padded_count, one)
    whole_divisor = Max (count, one)
    divisor = Cast <to = 1> (whole_divisor)
    pooled = Div (total, divisor)
""",
    "words": _WEIGH
    + """
    padded_positions = Concat <axis = 0> (positions, beyond)
    first_positions = Gather (padded_positions, firsts)
    unknown = Less (rows, zero)
    row_positions = Where (unknown, beyond, first_positions)
    word_positions = Unique <sorted = 1> (row_positions)
    word_column = Unsqueeze (word_positions, one)
    in_word = Equal (word_column, row_positions)
    shares = Cast <to = 1> (in_word)
    word_vectors = MatMul (shares, weighted)
    words = Unsqueeze (word_vectors, zero)
    padded_count = Shape (word_positions)
    lengths = Sub (padded_count, one)
""",
    "pieces": """
    pieces = Unsqueeze (ids, zero)
    every = GreaterOrEqual (pieces, zero)
    mask = Cast <to = 7> (every)
    known = Constant <value_float = 1.0> ()
""",
}
_AFTER = """
    query_heads = Squeeze (output, zero)
    vectors = Mul (query_heads, known)
"""
_INPUTS = {"words": ("keys", "positions"), "pieces": ("ids",)}
_CONSTANTS = {"zero": 0, "one": 1, "last": -1, "beyond": 2**31}


def write_graph(source: Source, path: Path) -> None:
    model, reading = onnx.load(source.towers / QUERY_GRAPH), source.model["reading"]
    graph = model.graph
    arrays: dict[str, Array] = {name: np.array([value], np.int64) for name, value in _CONSTANTS.items()}
    before = list(parser.parse_graph(f"before () => () {{ {_BEFORE[reading]} }}").node)
    if reading != "pieces":
        table = QueryTable.load(source.towers / TABLE)
        arrays["table_vectors"] = table.vectors
        arrays["table_weights"] = np.append(table.weights, 0).astype(np.float32)[:, None]
        lookup = helper.make_node(
            "LabelEncoder",
            ["keys"],
            ["key_rows"],
            domain="ai.onnx.ml",
            keys_tensor=numpy_helper.from_array(table.keys.view(np.int64)),
            values_tensor=numpy_helper.from_array(table.rows.astype(np.int64)),
            default_tensor=numpy_helper.from_array(arrays["last"]),
        )
        before.insert(0, lookup)
        model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 4))
    nodes = [*before, *graph.node, *parser.parse_graph(f"after () => () {{ {_AFTER} }}").node]
    used = {name for node in nodes for name in node.input}
    del graph.node[:], graph.input[:], graph.output[:]
    graph.node.extend(nodes)
    graph.initializer.extend(numpy_helper.from_array(arrays[name], name) for name in arrays if name in used)
    for name in _INPUTS.get(reading, ("keys",)):
        graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.INT64, ["tokens"]))
    shape = [source.model["heads"], source.width]
    graph.output.append(helper.make_tensor_value_info("vectors", onnx.TensorProto.FLOAT, shape))
    helper.set_model_props(model, {"clicktower.release": source.release})
    large = sum(file.stat().st_size for file in source.towers.rglob("*")) > MAX_INLINE_BYTES
    onnx.save(model, path, save_as_external_data=large, location=f"{path.name}.data")
