"""Which tests `make quick` runs without their being marked: those that start no kernel and no other program."""

import functools
import inspect
import types

_STARTERS = {"Notebook", "NotebookClient", "ForkServer", "Popen", "check_output", "check_call"}
_OTHER_TARGETS = ("slow", "regression", "libraries")
# These start no program, and still take ten seconds or more.
_LONG = {
    "test_same_calls_and_random_numbers_in_every_worker",
    "test_torch_compile_makes_the_same_graphs_and_none_of_dlmagic",
}


def is_quick(item):
    if item.originalname in _LONG or any(map(item.get_closest_marker, _OTHER_TARGETS)):
        return False
    fixtures = [each.func for definitions in item._fixtureinfo.name2fixturedefs.values() for each in definitions]
    return not any(map(_starts_a_program, [item.function, *fixtures]))


@functools.cache
def _starts_a_program(function):
    """Judged by the names in its code, and in the code of the tests' helpers that it names."""
    pending, seen = [function], set()
    while pending:
        function = pending.pop()
        function = inspect.unwrap(function.hypothesis.inner_test if hasattr(function, "hypothesis") else function)
        if function in seen or not function.__module__.startswith(("tests.", "scripts.")):
            continue
        seen.add(function)
        names = _names(function.__code__)
        if names & _STARTERS or {"subprocess", "run"} <= names:
            return True
        named = [function.__globals__.get(name) for name in names]
        named += [vars(module).get(name) for module in filter(inspect.ismodule, named) for name in names]
        named += [method for cls in filter(inspect.isclass, named) for method in vars(cls).values()]
        pending += filter(inspect.isfunction, named)
    return False


def _names(code):
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*map(_names, inner))
