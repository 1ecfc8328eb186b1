"""Pure functions from a frozen problem and a target to code. No arrays, no OS. Private."""
