"""jitdnn beside other libraries. `python -m bench --help`, from the repository's root, says how to run it."""
