"""Random draws and shuffles that come out the same."""

from __future__ import annotations

from collections.abc import Iterator

from dlmagic import wording
from dlmagic.diagnose import fixes, phrases
from dlmagic.record.model import Epoch, Finding, Loader, Run
from dlmagic.record.state import GLOBAL_GENERATORS, Draws


def _order(epoch: Epoch) -> tuple[object, ...]:
    share = epoch.shares[0] if epoch.shares and not epoch.shares[0].worker else None
    return tuple(share.order or [share.prints[n : n + 8] for n in range(0, len(share.prints), 8)][:16]) if share else ()


def frozen_shuffle(run: Run, loader: Loader) -> Iterator[Finding]:
    source = loader.source
    epochs = [epoch for epoch in loader.passes if len(_order(epoch)) >= 6 and not epoch.evaluating]
    if not source.shuffler or source.resumable or len(epochs) < 2:
        return
    fetched = sum(share.samples for share in epochs[0].shares)
    if source.shuffler_only_draws and not source.has_set_epoch and fetched != loader.length:
        return  # such as fixed episodes for validation
    shortest = min(len(_order(epoch)) for epoch in epochs)
    orders = {_order(epoch)[:shortest] for epoch in epochs}
    order = next(iter(orders))
    # Two loaders made afresh with one seed may be a check of reproducibility.
    enough = len(epochs) >= (
        2 if len({epoch.sampler for epoch in epochs}) == 1 and (source.has_set_epoch or not loader.stream) else 3
    )
    in_sequence = all(type(index) is int for index in order) and list(order) == sorted(order)  # type: ignore[type-var]
    if len(orders) > 1 or not enough or in_sequence or len(set(order)) < 6:
        return
    finding = Finding(
        "frozen-shuffle",
        "warning",
        where=source.iterated,
        evidence={"epochs": loader.epochs, "shuffler": source.shuffler},
    )
    finding.title = f"{source.shuffler} gave {loader.name} the same order in all {loader.epochs} epochs."
    starts = "" if loader.stream else f"Each began with indices {', '.join(map(str, order[:4]))}. "
    if source.has_set_epoch:
        owner = (
            source.dataset
            if loader.stream and source.dataset
            else f"{source.loader or 'loader'}.{'dataset' if loader.stream else source.shuffler_path}"
        )
        finding.detail = (
            f"{starts}It shuffles by its seed and an epoch number, and that number changes only when set_epoch "
            "is called."
        )
        finding.fix = (
            "Call it at the top of every epoch:"
            + fixes.code(
                f"for epoch in range(epochs):\n    {owner}.set_epoch(epoch)\n    for batch in "
                f"{source.loader or 'loader'}:\n        ..."
            ).rstrip()
        )
    elif source.shuffler_seeded:
        finding.detail = f"{starts}Its __iter__ starts from the same seed every time."
        finding.fix = (
            "Make the generator once, in __init__, or add a count of epochs to the seed. In a worker, use "
            "get_worker_info().seed - get_worker_info().id."
        )
    else:
        finding.detail = (
            f"{starts}Its generator is in the same state at the start of each epoch: something calls manual_seed(), "
            "or makes the generator anew, inside the loop over epochs."
        )
        finding.fix = "Seed once, before the loop over epochs."
    yield finding


def _repeats(loader: Loader) -> tuple[dict[str, Draws], dict[str, Draws]]:
    """Generators whose numbers recur in another worker, and those whose numbers recur in another epoch."""
    across_workers, across_epochs = {}, {}
    seen: dict[tuple[str, str], tuple[int, int | None]] = {}
    for epoch in loader.passes:
        for share in epoch.shares:
            for draws in share.draws:
                if draws.stuck and loader.source.seeds_in_fetch and not loader.stream and not epoch.evaluating:
                    across_workers[draws.path] = draws
                if (
                    draws.reseeded
                    or draws.stuck
                    or (not draws.per_sample and (loader.stream or draws.seeded_in == "fetch"))
                ):
                    continue
                number, worker = seen.setdefault((draws.path, draws.stream), (epoch.number, share.worker))
                if number == epoch.number and worker != share.worker:
                    across_workers[draws.path] = draws
                elif number != epoch.number and not epoch.evaluating and not share.partial:
                    across_epochs[draws.path] = draws
    remade = len({epoch.sampler for epoch in loader.passes}) > 1
    return across_workers, across_epochs if loader.epochs >= 2 + remade else {}


def repeated(run: Run, loader: Loader) -> Iterator[Finding]:
    across_workers, across_epochs = _repeats(loader)
    found = sorted({**across_epochs, **across_workers}.values(), key=lambda draws: draws.path in GLOBAL_GENERATORS)
    if not found:
        return
    first, source = found[0], loader.source
    init = source.worker_init_fn
    scope = (
        "in every sample"
        if first.stuck
        else " and ".join(
            f"in every {unit}"
            for unit, repeats in (("worker", across_workers), ("epoch", across_epochs))
            if first.path in repeats
        )
    )
    name = (
        f"The global generator of {first.path}"
        if first.path in GLOBAL_GENERATORS
        else phrases.held(loader, first.path, first.holder)
    )
    finding = Finding("repeated-randomness", "warning", f"{name} gives the same random numbers {scope}.")
    finding.evidence = {"subject": f"{loader.dataset.type} {first.path}", "generators": [draws.path for draws in found]}
    finding.where = source.fetch_line or source.created
    seeds = {share.seed for epoch in loader.passes for share in epoch.shares if not share.worker}
    others = (
        f" The same goes for {wording.listed(phrases.path(loader, draws.path) for draws in found[1:])}."
        if found[1:]
        else ""
    )
    effect = "So the augmentation repeats, and the model sees less variety than you think."
    if first.seeded_in == "fetch":
        finding.detail = (
            "It is seeded with the same value while fetching, in or below "
            f"{source.fetch.name if source.fetch else 'the dataset'}. {effect}{others}"
        )
        finding.fix = (
            "Remove that seeding: torch seeds random, numpy.random and torch in each worker and epoch. For a "
            "generator of your own, use get_worker_info().seed."
        )
    elif (
        first.path not in across_workers
        and len(seeds) == 1
        and (first.path in GLOBAL_GENERATORS or first.seeded_in == "init")
    ):
        finding.detail = (
            "Each epoch starts from the same seed, because manual_seed() is called, or the loader's generator is "
            f"made anew, inside the loop over epochs. {effect}{others}"
        )
        finding.fix, finding.where = "Seed once, before the loop over epochs.", source.iterated
    elif first.seeded_in == "init" and init:
        finding.where = init.where
        finding.detail = (
            f"worker_init_fn ({init.name}) seeds it with a value that does not change with the "
            f"{'worker' if first.path in across_workers else 'epoch'}. {effect}{others}"
        )
        _offer_reseeding(
            finding,
            loader,
            found,
            f"Seed from the worker's own seed, which is new in each epoch, in {init.name} or after it:",
        )
    else:
        finding.detail = (
            f"This {first.type} is copied into each worker in the same state, and the original never advances. torch "
            f"reseeds only the global generators. {effect}{others}"
        )
        _offer_reseeding(finding, loader, found, "Give it a seed of its own in each worker:")
    yield finding


def _offer_reseeding(finding: Finding, loader: Loader, found: list[Draws], advice: str) -> None:
    body = ["seed = get_worker_info().seed"]
    for n, draws in enumerate(found):
        target = ("", draws.path) if draws.path in GLOBAL_GENERATORS else fixes.in_worker(draws.path)
        if not target:
            finding.fix = (
                "Draw from the global generators (numpy.random.normal, random.random, torch.rand), which torch "
                "reseeds in "
                "each worker, or make this one inside the worker from get_worker_info().seed."
            )
            return
        # In place, because other objects may hold the same generator.
        seed = f"seed + {n}" if n else "seed"
        body.append(
            {
                "numpy.random.Generator": (
                    f"{target[1]}.bit_generator.state = type({target[1]}.bit_generator)({seed}).state"
                ),
                "numpy.random.RandomState": f"{target[1]}.seed({f'({seed})' if n else seed} % 2**32)",
                "random.Random": f"{target[1]}.seed({seed})",
                "torch.Generator": f"{target[1]}.manual_seed({seed})",
            }[draws.type]
        )
    fixes.offer_init(finding, loader, advice, "reseed", body)
