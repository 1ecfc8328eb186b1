"""Show the disk cache, or empty it."""

import argparse
import json
import os

import jitdnn as jd
from jitdnn.runtime import folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="delete the cache's own files")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    path = folder.location()
    files = folder.files(path) if path and os.path.lexists(path) else []
    if arguments.clear and (files := [each for each in files if not folder.remove(each.path)]):
        raise OSError(f"cannot delete {len(files)} of the files in {path}: they are read-only, or in use")
    state, size = _state(path), sum(each.size for each in files)
    if arguments.json:
        facts = {
            "folder": path,
            "state": state,
            "files": len(files),
            "bytes": size,
            "limit": folder.MOST_BYTES,
        }
        print(json.dumps(facts, indent=2))
    else:
        print(f"folder  {path or 'none'}")
        print(f"state   {state}")
        print(f"files   {len(files):,}")
        print(f"size    {size / 2**20:,.1f} of {folder.MOST_BYTES >> 20:,} MiB")
    return 0


def _state(path: str | None) -> str:
    if not path:
        is_set = folder.VARIABLE in os.environ
        return f"off: {folder.VARIABLE} is empty" if is_set else "off: this user has no home folder"
    if not jd.cpu().isas:
        return "not used: no generated code runs here"
    if not os.path.exists(path):
        return "on"
    try:
        folder.require_private(path)
    except PermissionError as error:
        return f"not used: {error}"
    return "on" if os.access(path, os.W_OK) else "read-only"
