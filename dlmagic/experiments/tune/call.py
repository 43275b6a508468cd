"""The DataLoader call that has the tuned settings and is otherwise the user's own."""

from __future__ import annotations

import ast
from typing import Any

from dlmagic.experiments.subject import subject_of

_DEFAULTS = {"drop_last": False, "pin_memory": False, "in_order": True}


def _arguments_in(expression: str) -> dict[str, str]:
    """Where the line itself makes the loader."""
    call = ast.parse(expression, mode="eval").body
    if not isinstance(call, ast.Call) or not ast.unparse(call.func).endswith("DataLoader"):
        return {}
    keywords = {str(keyword.arg): ast.unparse(keyword.value) for keyword in call.keywords}
    return keywords | ({"dataset": ast.unparse(call.args[0])} if call.args else {})


def call_for(loader: Any, expression: str, best: dict[str, Any], namespace: dict[str, Any]) -> str:
    written = _arguments_in(expression)

    def named(attribute: str) -> str:
        value = getattr(loader, attribute)
        found = (name for name, held in namespace.items() if held is value and not name.startswith("_"))
        return next(found, written.get(attribute, f"{expression}.{attribute}"))

    subject, sampler, arguments = subject_of(loader), loader.sampler, {}
    sampler_type, own_batches = type(sampler).__name__, loader.batch_size is None and loader.batch_sampler is not None
    if own_batches:
        arguments["batch_sampler"] = named("batch_sampler")
    else:
        arguments["batch_size"] = repr(loader.batch_size)
        whole = getattr(sampler, "data_source", None) is loader.dataset
        if whole and sampler_type == "RandomSampler" and not sampler.replacement and sampler._num_samples is None:
            arguments["shuffle"] = "True"
        elif not subject.stream and not (whole and sampler_type == "SequentialSampler"):
            arguments["sampler"] = named("sampler")
    held = {"collate_fn": subject.collate_fn, "worker_init_fn": subject.worker_init_fn, "generator": loader.generator}
    arguments |= {name: named(name) for name, value in held.items() if value is not None}
    arguments |= {name: repr(not usual) for name, usual in _DEFAULTS.items() if getattr(loader, name, usual) != usual}
    if best["num_workers"] and loader.timeout:
        arguments["timeout"] = repr(loader.timeout)
    if best["num_workers"] and subject.context:
        arguments["multiprocessing_context"] = repr(subject.context.get_start_method())
    arguments |= {name: repr(value) for name, value in best.items() if value or name == "num_workers"}
    return f"{type(loader).__name__}({', '.join([named('dataset'), *(f'{k}={v}' for k, v in arguments.items())])})"
