"""Where release 0.1 had `plan`, and so where its pickles of that function look for it."""

from .._late import forward_public_names

forward_public_names(__name__)
