"""Reads instructions as JSON and prints every encoding that PeachPy has for each.

A script for the system's Python, where Debian installs PeachPy. It imports nothing of jitdnn.
"""

import json
import sys

from peachpy import x86_64
from peachpy.x86_64 import operand as peachpy_operands


def register(name):
    return getattr(x86_64, name) if name else None


def convert(operand):
    if isinstance(operand, int):
        return operand
    if isinstance(operand, str):
        return register(operand)
    index = register(operand["index"])
    scale = operand["scale"] if index else None
    address = peachpy_operands.MemoryAddress(register(operand["base"]), index, scale, operand["displacement"])
    return peachpy_operands.MemoryOperand(address, operand["size"] or None, broadcast=operand["lanes"])


def encodings(mnemonic, operands, mask, zero):
    try:
        arguments = [convert(operand) for operand in operands]
        if mask:
            arguments[0] = arguments[0](register(mask).z if zero else register(mask))
        instruction = getattr(x86_64, mnemonic.upper())(*arguments)
    except (AttributeError, SyntaxError, ValueError):  # it lacks the instruction, the form or the value
        return []
    return [encode(instruction.operands).hex() for _, encode in instruction._filter_encodings()]


if __name__ == "__main__":
    json.dump([encodings(*instruction) for instruction in json.load(sys.stdin)], sys.stdout)
