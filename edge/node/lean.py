"""Keeping the node small. These settings hold for the whole process, so only `edge-node run` makes them."""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any


class _NeverRaisedError(Exception):
    """For `except` clauses: a module that has not been loaded cannot have raised anything."""


def spare_memory(broker_url: str | None) -> None:
    # paho, zipfile and hashlib load an HTTP client, compressors and OpenSSL, needed or not: 6 MB in all.
    for name in ("urllib.request", "bz2", "lzma"):
        _postpone(name)
    if not (broker_url or "").strip().lower().startswith("mqtts"):
        _postpone("ssl")
        if find_spec("_sha256") or find_spec("_sha2"):  # Python's own, which hashlib falls back on
            sys.modules.setdefault("_hashlib", None)  # type: ignore[arg-type]


def _postpone(name: str) -> None:
    """Put a stand-in in the module's place, which loads it on first use."""
    stand_in = ModuleType(name)

    def look_up(attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        if sys.modules.get(name) is stand_in:
            if attribute.endswith("Error"):
                return _NeverRaisedError
            del sys.modules[name]
        return getattr(import_module(name), attribute)

    vars(stand_in)["__getattr__"] = look_up
    package, _, child = name.rpartition(".")
    if sys.modules.setdefault(name, stand_in) is stand_in and package:
        setattr(import_module(package), child, stand_in)
