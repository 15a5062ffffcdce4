"""The pytest plugin with which `shakeout diagnose` records a run and sets its conditions.

The syntax of this file must suit any version that might find it.
"""

import sys

import pytest

_python = tuple(sys.version_info[:2])
if _python < (3, 10) or not hasattr(pytest, "Config"):  # new in pytest 7
    _versions = "pytest " + pytest.__version__ + " on Python " + ".".join(map(str, _python))
    sys.exit("Shakeout cannot load into " + _versions)  # `diagnose` knows this sentence
