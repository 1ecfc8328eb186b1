"""Lists what the reader needs of ONNX's schemas. Run it when `onnx` has a new opset.

python tools/list_schemas.py > jitdnn/frontends/onnx/schema_rows.py
"""

from onnx import defs

DOMAINS = {"": "", "ai.onnx.ml": "ml."}
OLDEST = {"": 7, "ai.onnx.ml": 1}


def marks(parameters, least):
    """For inputs. The last says how many it takes, if it is variadic."""
    kinds = [{"Single": "1", "Optional": "?", "Variadic": "*"}[each.option.name] for each in parameters]
    return "".join(kinds).replace("*", "1" * (least - len(kinds) + 1) + "*") or "-"


def like(schema):
    inputs = [each.type_str if "(" not in each.type_str else None for each in schema.inputs]
    return "".join(f"{inputs.index(e.type_str):x}" if e.type_str in inputs else "-" for e in schema.outputs)


def row(schema):
    if schema.deprecated:
        return "deprecated"
    attributes = [f"{name}{'!' if e.required else ':'}{int(e.type)}" for name, e in schema.attributes.items()]
    counts = marks(schema.inputs, schema.min_input), marks(schema.outputs, schema.min_output)
    return " ".join([*counts, like(schema), *sorted(attributes)])


def rows(newest):
    """A version has a row only if that differs from the one before."""
    for domain, prefix in DOMAINS.items():
        for name in sorted({each.name for each in defs.get_all_schemas() if each.domain == domain}):
            last = None
            for opset in range(OLDEST[domain], newest[domain] + 1):
                if (
                    defs.has(name, opset, domain)
                    and (own := row(defs.get_schema(name, opset, domain))) != last
                ):
                    yield f"{prefix}{name} {opset} {(last := own)}"


if __name__ == "__main__":
    newest = {"": defs.onnx_opset_version(), "ai.onnx.ml": defs.onnx_ml_opset_version()}
    print('"""Written by tools/list_schemas.py from the `onnx` package. `schemas` explains the rows."""')
    print("\n# ruff: noqa: E501\n")
    print(f"NEWEST = {newest}".replace("'", '"'))
    print('ROWS = """', *rows(newest), '"""', sep="\n")
