"""Print src/onnx/schema/table.txt: the signature of each standard ONNX op at each of its versions."""

import sys

import onnx
from onnx.defs import OpSchema

HEADER = """\
# The signatures of ONNX's standard ops, from onnx {version} (Apache-2.0), by scripts/onnx_schemas.py.
# op, first opset | inputs | outputs | type variables | attributes
# An input or output is NAME:VARIABLE. `?` is optional, `+` repeats, and `*` repeats with any mix of types.
# A variable has a bit for each of ONNX's element types, and then the containers that it also takes.
# An attribute is NAME:KIND, and then `!` if it is required, or `=` and its default.
# A line with only an op and an opset says that the op was removed there.
"""
OLDEST = 7
CODES = {f"tensor({name.lower()})": code for name, code in onnx.TensorProto.DataType.items()}
Parameter = OpSchema.FormalParameter


def variable(parameter: Parameter) -> str:
    """The type variable of an input or output. A fixed type is a variable of its own."""
    return str(parameter.type_str).removeprefix("tensor(").removesuffix(")")


def parameter_text(parameter: Parameter) -> str:
    """One input or output."""
    mark = ""
    if parameter.option == OpSchema.FormalParameterOption.Optional:
        mark = "?"
    elif parameter.option == OpSchema.FormalParameterOption.Variadic:
        mark = "+" if parameter.is_homogeneous else "*"
    return f"{parameter.name}:{variable(parameter)}{mark}"


def types_text(parameter: Parameter) -> str:
    """The types that the variable of an input or output stands for."""
    bits = sum(1 << CODES[name] for name in parameter.types if name in CODES)
    containers = {name.partition("(")[0] for name in parameter.types} - {"tensor"}
    return ",".join([f"{variable(parameter)}={bits:x}", *sorted(containers)])


def attribute_text(attribute: OpSchema.Attribute) -> str:
    """One attribute, with ONNX's number for its kind."""
    text = f"{attribute.name}:{int(attribute.type)}"  # type: ignore[call-overload]
    if attribute.required:
        return f"{text}!"
    if not attribute.default_value.type:
        return text
    default = onnx.helper.get_attribute_value(attribute.default_value)
    items = default if isinstance(default, list) else [default]
    words = [item.decode() if isinstance(item, bytes) else repr(item) for item in items]
    assert not set("".join(words)) & set(" ,|"), words
    return f"{text}={','.join(words)}"


def signature(schema: OpSchema) -> str:
    """What follows the name and the version in the row of one version of one op."""
    if schema.deprecated:
        return ""
    fields = [
        [parameter_text(one) for one in schema.inputs],
        [parameter_text(one) for one in schema.outputs],
        sorted({types_text(one) for one in [*schema.inputs, *schema.outputs]}),
        [attribute_text(one) for _, one in sorted(schema.attributes.items())],
    ]
    return "".join("|" + " ".join(field) for field in fields)


def main() -> None:
    """Print the table, leaving out versions that change nothing in it."""
    schemas = [one for one in onnx.defs.get_all_schemas_with_history() if not one.domain]
    rows: dict[tuple[str, int], str] = {}
    last = ("", "")
    for schema in sorted(schemas, key=lambda one: (one.name, one.since_version)):
        text = signature(schema)
        if (schema.name, text) != last:
            # Of the versions up to the oldest opset that is read, the last replaces the others.
            key = (schema.name, max(schema.since_version, OLDEST))
            rows[key] = f"{schema.name} {schema.since_version}{text}"
        last = (schema.name, text)
    sys.stdout.write(HEADER.format(version=onnx.__version__))
    sys.stdout.write("".join(f"{row}\n" for row in rows.values()))


if __name__ == "__main__":
    main()
