"""Writes named_kernels.h, which has a struct for each kernel. kernel_schema.h explains its members."""

import re
import textwrap
from collections.abc import Sequence

from core.abi.schemas.rows import Attribute, Choice, Flag, Kernel, Real, Spatial

FILE = """\
// Generated from core/abi/schemas/table.py. kernel_schema.h explains the members, and driver.h defines the kernels.
#pragma once

#include <array>

#include "core/abi/kernel_schema.h"

namespace npukit::kernels {{

{structs}
inline constexpr const Schema* kSchemas[] = {{
{schemas}
}};

// Null for a name or a version that the table lacks.
inline const Schema* FindSchema(const npukit_kernel& kernel) {{
  for (const Schema* schema : kSchemas) {{
    if (schema->Matches(kernel)) {{
      return schema;
    }}
  }}
  return nullptr;
}}

}}  // namespace npukit::kernels

// Calls the macro F with the name of each struct.
#define NPUKIT_NAMED_KERNELS(F) \\
{calls}
"""


def _camel_case(name: str) -> str:
    return "".join(word.capitalize() for word in re.split(r"[_.]", name))


def struct_name(kernel: Kernel) -> str:
    """As in Attention, AttentionV2 and LayerNormCompatible."""
    suffix = f"V{kernel.version}" if kernel.version > 1 else ""
    return _camel_case(kernel.name) + suffix


def _boolean(value: object) -> str:
    return "true" if value else "false"


def _indented(lines: Sequence[str]) -> list[str]:
    return textwrap.indent("\n".join(lines), "  ").splitlines()


def _enumeration(name: str, members: Sequence[str]) -> str:
    return f"enum {name} {{ {', '.join('k' + _camel_case(member) for member in members)} }};"


def _operands(kernel: Kernel) -> list[str]:
    fields = [f"T {operand.name}{' = nullptr' if operand.optional else ''};" for operand in kernel.operands]
    addresses = ", ".join(f"&{operand.name}" for operand in kernel.operands)
    in_order = f"std::array<const T*, {len(fields)}> InOrder() const {{ return {{{addresses}}}; }}"
    return ["template <class T>", "struct Operands {", *_indented([*fields, "", in_order]), "};"]


def _field(attribute: Attribute) -> str:
    if isinstance(attribute, Real):
        return f"double {attribute.name} = {float(attribute.default)!r};"
    if isinstance(attribute, Flag):
        return f"bool {attribute.name} = {_boolean(attribute.default)};"
    if isinstance(attribute, Choice):
        return f"{attribute.enumeration} {attribute.name} = {attribute.enumeration}({int(attribute.default)});"
    if isinstance(attribute, Spatial):
        return f"SpatialIntegers {attribute.name} = {{}};"
    return f"int64_t {attribute.name} = {int(attribute.default)};"


def _visit(attribute: Attribute) -> str:
    default = (
        f".f64 = {float(attribute.default)!r}" if isinstance(attribute, Real) else f".i = {int(attribute.default)}"
    )
    choices = attribute.count if isinstance(attribute, Choice) else 0
    schema = f'AttributeSchema{{"{attribute.name}", {{{default}}}, {_boolean(attribute.always_sent)}, {choices}}}'
    return f"visit({schema}, self.{attribute.name});"


def _attributes(kernel: Kernel) -> list[str]:
    for_each = [
        "template <class Self, class Visit>",
        "static void ForEach([[maybe_unused]] Self& self, [[maybe_unused]] const Visit& visit) {",
        *_indented([_visit(attribute) for attribute in kernel.attributes]),
        "}",
    ]
    fields = [_field(attribute) for attribute in kernel.attributes]
    return ["struct Attributes {", *_indented([*fields, "", *for_each]), "};"]


def _scalars(kernel: Kernel) -> list[str]:
    names = kernel.scalars.names
    if not names:
        return ["using Scalars = NoScalars;"]
    fields = [f"int64_t {name};" for name in names]
    in_order = f"std::array<int64_t, {len(names)}> InOrder() const {{ return {{{', '.join(names)}}}; }}"
    return ["struct Scalars {", *_indented([*fields, "", in_order]), "};"]


def _scalar_count(kernel: Kernel) -> str:
    count = len(kernel.scalars.names)
    if kernel.scalars.when:
        body = f"return attributes.{kernel.scalars.when} > 0 ? {count} : 0;"
        return f"static uint32_t ScalarCount(const Attributes& attributes) {{ {body} }}"
    return f"static uint32_t ScalarCount(const Attributes&) {{ return {count}; }}"


def _multiply_adds(kernel: Kernel) -> list[str]:
    used = [operand.name for operand in kernel.operands if re.search(rf"\b{operand.name}\b", kernel.multiply_adds)]
    body = [f"const npukit_operand& {name} = operands[k{_camel_case(name)}];" for name in used]
    body.append(f"return {kernel.multiply_adds};")
    return ["static double MultiplyAdds([[maybe_unused]] const npukit_operand* operands) {", *_indented(body), "}"]


def _schema(kernel: Kernel) -> list[str]:
    operands = [f'{{"{operand.name}", {_boolean(operand.optional)}}},' for operand in kernel.operands]
    fields = f'"{kernel.name}", {kernel.version}, kOperandSchemas, {len(kernel.outputs)}, MultiplyAdds'
    return [
        "static constexpr OperandSchema kOperandSchemas[] = {",
        *_indented(operands),
        "};",
        f"static constexpr Schema kSchema = {{{fields}}};",
    ]


def _struct(kernel: Kernel, earlier: Sequence[Kernel]) -> str:
    sections = [[_enumeration("OperandIndex", [operand.name for operand in kernel.operands])]]
    if kernel.scalars.names:
        sections.append([_enumeration("ScalarIndex", kernel.scalars.names)])
    sections.append(_operands(kernel))
    # Kernels with the same attributes or scalars share the type, so that one value serves a kernel and its gradients.
    for member, define in (("Attributes", _attributes), ("Scalars", _scalars)):
        definition = define(kernel)
        owner = next((other for other in earlier if define(other) == definition), None)
        if owner and definition[0].startswith("struct"):
            definition = [f"using {member} = {struct_name(owner)}::{member};"]
        sections.append(definition)
    sections += [[_scalar_count(kernel)], _multiply_adds(kernel), _schema(kernel)]
    body = "\n\n".join("\n".join(_indented(section)) for section in sections)
    return f"struct {struct_name(kernel)} {{\n{body}\n}};\n"


def source(kernels: Sequence[Kernel]) -> str:
    """The text of named_kernels.h."""
    return FILE.format(
        structs="\n".join(_struct(kernel, kernels[:place]) for place, kernel in enumerate(kernels)),
        schemas="\n".join(f"    &{struct_name(kernel)}::kSchema," for kernel in kernels),
        calls=" \\\n".join(f"  F({struct_name(kernel)})" for kernel in kernels),
    )
