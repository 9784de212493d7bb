"""Packages that a source or a sink needs, and that are installed only with one of our extras."""

from importlib.util import find_spec


def missing_extra(spec: object) -> str | None:
    """What to install, if the spec has `_needs_extra = (module, extra)` and that module is not there."""
    if not (needed := getattr(spec, "_needs_extra", None)):
        return None
    module, extra = needed
    try:
        if find_spec(module):
            return None
    except ImportError:  # Of the package that the module is in.
        pass
    return f'it needs the extra "{extra}", as {module} is not installed; pip install "streamproc[{extra}]"'
