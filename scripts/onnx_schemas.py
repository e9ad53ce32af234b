"""Write src/onnx/schemas.txt: the signature of each standard ONNX op at each of its versions."""

import sys

import onnx
from onnx.defs import OpSchema

HEADER = """\
# The signatures of ONNX's standard ops, from onnx {version} (Apache-2.0), by scripts/onnx_schemas.py.
# name, first opset, fewest inputs | dtypes of each input | of each output | attributes
# Dtypes are a bit for each of ONNX's codes. `+` repeats; `!` is required; `.` is a float.
# A line with only a name and an opset says that the op was removed there.
"""
OLDEST = 7
CODES = {f"tensor({name.lower()})": code for name, code in onnx.TensorProto.DataType.items()}


def dtypes(parameters: list[OpSchema.FormalParameter]) -> str:
    """One bit set for each input or output."""
    return " ".join(
        f"{sum(1 << CODES[name] for name in one.types if 0 < CODES.get(name, 0) < 16):x}"
        + "+" * (one.option == OpSchema.FormalParameterOption.Variadic)
        for one in parameters
    )


def line(schema: OpSchema) -> str:
    """The row of one version of one op."""
    start = f"{schema.name} {schema.since_version}"
    if schema.deprecated:
        return start
    floats = (OpSchema.AttrType.FLOAT, OpSchema.AttrType.FLOATS)
    attributes = " ".join(
        name + "." * (one.type in floats) + "!" * one.required
        for name, one in sorted(schema.attributes.items())
    )
    parts = [f"{start} {schema.min_input}", dtypes(schema.inputs), dtypes(schema.outputs), attributes]
    return "|".join(parts)


def main() -> None:
    """Print the table, leaving out versions that change nothing in it."""
    schemas = [one for one in onnx.defs.get_all_schemas_with_history() if not one.domain]
    rows: dict[tuple[str, int], str] = {}
    last = ("", "")
    for schema in sorted(schemas, key=lambda one: (one.name, one.since_version)):
        signature = (schema.name, " ".join(line(schema).split(" ")[2:]))
        if signature != last:
            rows[schema.name, max(schema.since_version, OLDEST)] = line(schema)
        last = signature
    sys.stdout.write(HEADER.format(version=onnx.__version__))
    sys.stdout.write("".join(f"{row}\n" for row in rows.values()))


if __name__ == "__main__":
    main()
