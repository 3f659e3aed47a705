"""The op table: a module for each family, each with a list named CASES.

Every row is run on each tier and device, checked against its op's shape rule and gradient rule,
and compared with TensorFlow in tests/peers.
"""

import importlib
import pkgutil
from collections import Counter

import pytest


def all_cases(*families):
    """The rows of the named modules, or else of all."""
    names = families or [module.name for module in pkgutil.iter_modules(__path__)]
    modules = (f"{__name__}.{name}" for name in names)
    return [case for name in modules for case in importlib.import_module(name).CASES]


def over_cases(keep=lambda case: True):
    """Parametrize a test over the table. `-k MatMul-` picks one op's rows."""
    seen, params = Counter(), []
    for case in all_cases():
        seen[case.op] += 1
        if keep(case):
            params.append(pytest.param(case, id=f"{case.op}-{seen[case.op]}"))
    return pytest.mark.parametrize("case", params)
