"""Every primitive in plain numpy: the fallback, and the oracle of `jitdnn check`."""
