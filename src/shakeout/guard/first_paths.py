"""The first release kept every module in this folder. Its imports and its pickles name them so."""

import importlib
import sys

_FOLDERS = {
    "adapters": "sdk sdk_replies",
    "core": "attempts classifier errors hints history outcomes policy replies state tracker",
    "journal": "database effects identity",
}


def keep_first_paths(package: str) -> None:
    for folder, names in _FOLDERS.items():
        for name in names.split():
            module = importlib.import_module(f"{package}.{folder}.{name}")
            sys.modules[f"{package}.{name}"] = module
            setattr(sys.modules[package], name, module)
