"""x86-64 alone: operands, encodings, CPU levels, the vector layer and the dot units. Private."""
