"""The rows of the instruction table. `jitdnn.isa.table` explains their notation."""
