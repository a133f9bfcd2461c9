"""The compiled C node of one deployment, with the types of its functions."""

import ctypes
from collections.abc import Mapping
from ctypes import c_bool, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from functools import lru_cache
from importlib.resources import files

from streamtree.sim.motes.build import load_library


class SendRequest(ctypes.Structure):
    """An `st_send`."""

    _fields_ = [
        ("payload", c_void_p),
        ("size", c_size_t),
        ("to", ctypes.POINTER(c_uint32)),
        ("n_to", c_size_t),
    ]


class SuspectReport(ctypes.Structure):
    """An `st_suspect`."""

    _fields_ = [
        ("symptom", c_int),
        ("since", ctypes.c_int32),
        ("latest", c_float),
        ("own", c_float * 2),  # a centre and a spread
        ("usual", c_float * 2),
    ]


class Facts(ctypes.Structure):
    """What can be seen of a node from outside, as `host_facts` in host.c."""

    _fields_ = [
        (name, c_uint64)
        for name in (
            *("rows", "revision", "digest", "is_rebuilding", "n_leaves"),
            *("retired_rows", "discarded_rows", "rows_held_back", "payloads_dropped", "overflows"),
        )
    ]


# Each function's result, and then its arguments after the node.
_SIGNATURES = {
    "host_node_bytes": (c_size_t,),
    "host_saved_bytes": (c_size_t,),
    "host_init": (c_bool, c_uint32, c_void_p, c_uint32, c_uint32, c_uint32, c_uint32, c_float),
    "host_learn": (None, c_void_p, c_void_p, c_size_t, c_void_p),
    "host_predict": (None, c_void_p, c_size_t, c_void_p),
    "host_score": (None, c_void_p, c_size_t, c_void_p),
    "host_read_facts": (None, ctypes.POINTER(Facts)),
    "host_read_leaves": (None, c_void_p),
    "host_write_snapshot": (c_size_t, c_void_p, c_size_t),
    "st_node_save": (c_void_p,),
    "st_node_restore": (c_bool, c_char_p, c_size_t),
    "st_node_suspect": (c_bool, c_uint, ctypes.POINTER(SuspectReport)),
    "st_node_ask_for_model": (c_bool,),
    "st_node_begin_period": (None, c_uint32),
    "st_node_receive": (None, c_uint32, c_char_p, c_size_t),
    "st_node_report": (None, c_uint32, c_uint, c_uint, c_bool),
    "st_node_wake": (None, c_int),
    "st_node_next_timer": (c_bool, ctypes.POINTER(c_int), ctypes.POINTER(c_float)),
    "st_node_next_send": (c_bool, ctypes.POINTER(SendRequest)),
}


def mote_library(sources: Mapping[str, str]) -> ctypes.CDLL:
    """Return the node of these sources, compiled together with `host.c`."""
    host = (files(__package__) / "host.c").read_text("utf-8")
    return _typed_library((*sources.items(), ("host.c", host)))


@lru_cache(maxsize=16)
def _typed_library(sources: tuple[tuple[str, str], ...]) -> ctypes.CDLL:
    library = load_library(dict(sources))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype = result
        function.argtypes = [] if name.endswith("_bytes") else [c_void_p, *arguments]
    return library
