"""Which step makes a loader slow, the advice that follows from its kind and size, and what that would gain."""

from __future__ import annotations

import math

from dlmagic import wording
from dlmagic.diagnose import facts, fixes
from dlmagic.record.model import Finding, Loader
from dlmagic.record.timing import StepCost, Timed

_LEAST_SHARE = 0.25  # for a step to be blamed
_MUCH_SMALLER = 3  # times fewer pixels
_CHEAP_SECONDS = 3e-4  # for a sample, so that the calls cost more than the work
_LARGE_BATCH = 32


def blamed(loader: Loader) -> Timed | None:
    return next((each for each in loader.time_by_step[:1] if each.share >= _LEAST_SHARE), None)


def breakdown(loader: Loader) -> str:
    """Such as "ColorJitter takes 71% of a sample, on 3000x2000 images before Resize; then decoding, 12%"."""
    timed = [each for each in loader.time_by_step if each.share >= 0.05]
    if not timed:
        return ""
    first, share = timed[0].step, wording.percent(timed[0].share, 1)
    on = f", on {first.input}" * bool(first.sizes) + f" before {first.shrinker}" * bool(
        first.shrinker and not first.kind
    )
    rest = wording.listed(f"{each.step.label} {wording.percent(each.share, 1)}" for each in timed[1:4])
    label = wording.capital(first.label) if first.kind else first.label
    return f" {label} takes about {share} of a sample's time{on}" + f"; then {rest}" * bool(rest) + "."


def advise(finding: Finding, loader: Loader) -> None:
    timed, top = loader.time_by_step, blamed(loader)
    step, reduction = (top.step, _reduction(loader, top.step)) if top else (StepCost(), 0.0)
    if _is_fetched_row_by_row(loader) and step.kind not in ("reading", "decoding", "transfer"):
        return _advise_whole_batches(finding, loader)
    if not top:
        return None
    share, is_exact = top.share, False
    finding.title, finding.evidence["step"] = finding.title[:-1] + f", most of all for {step.label}.", step.name
    decoded = [each for each in timed if each.step.kind == "decoding" or each.step.shrinks]
    if step.kind == "transfer":
        size = f"{wording.size(loader.batch_bytes)} in {wording.counted(loader.batch_tensors, 'array')}"
        advice = f"Each batch is {size}, and has to reach the loop from another process. " * bool(loader.batch_bytes)
        advice += "Send less, in a few large tensors: keep uint8 or float16 until the batch is on the device."
    elif step.kind == "collation":
        is_own = loader.source.collate_fn
        advice = f"Make {step.name} cheaper: work on whole tensors and not item by item, or on the device."
        advice = advice if is_own else "Return fewer and smaller parts, as tensors and not as lists of numbers."
    elif step.kind == "reading" or _mostly_waits(loader):
        advice = "Read each sample once and cache it, in memory or on a local disk, or pack small files into shards."
        advice += " The fetches mostly wait, so more workers than cores would help too." * _mostly_waits(loader)
    elif any(each.step.kind == "decoding" for each in decoded) and top in decoded:
        reduction = max(_reduction(loader, each.step) for each in decoded)
        if is_exact := reduction >= _MUCH_SMALLER:
            share = sum(each.share for each in decoded) * (1 - 1 / reduction)
            advice = f"The files have {reduction:,.0f} times the pixels of a sample. Store smaller copies once, or "
            advice += "decode smaller: for a JPEG, `Image.draft` or cv2.IMREAD_REDUCED_COLOR_8 does that."
        else:
            advice = "Decode each file once and cache the arrays, at the size that you need, such as in a memory map."
            advice += " If the files are larger than that, store smaller copies, or decode smaller." * (not reduction)
    elif step.shrinker and not step.shrinks and (reduction >= _MUCH_SMALLER or not reduction):
        fewer, is_exact = f", where it has {reduction:,.0f} times fewer pixels to work on", bool(reduction)
        share *= 1 - 1 / reduction if reduction else 1
        advice = f"Move {step.name} after {step.shrinker}{fewer * is_exact}, unless it needs the full size."
    elif any(draws.per_sample and not draws.ignored for each in facts.shares(loader) for draws in each.draws):
        advice = f"If {step.name} gives the same result for a sample every time, do it once ahead of training and "
        advice += "cache that. If it is random, do it on the whole batch, on the device."
    else:
        advice = f"Do the work of {step.name} once for all samples, in __init__ or ahead of training, and cache it."
    fixes.append(finding, f"{advice} {_gain(loader, share, is_exact, step)}")
    return None


def _reduction(loader: Loader, step: StepCost) -> float:
    """How many times the pixels of a finished sample its input has; 0 if that is not known."""
    shapes = [each.shape for field in loader.content.fields for each in field.variants if each.role == "array"]
    made = [math.prod(sorted(shape)[-len(step.sizes[0]) :]) for shape in shapes if shape and step.sizes]
    return min(map(math.prod, step.sizes)) / max(made) if made and max(made) > 64 else 0.0


def _mostly_waits(loader: Loader) -> bool:
    cost = loader.cost
    return 0 < cost.running_seconds + cost.queued_seconds < 0.4 * cost.seconds


def _is_fetched_row_by_row(loader: Loader) -> bool:
    cost, size = loader.cost, loader.settings.get("batch_size") or 0
    is_plain = not loader.stream and not loader.source.collate_fn and not any(each.sizes for each in cost.steps)
    return is_plain and size >= _LARGE_BATCH and cost.seconds < _CHEAP_SECONDS * cost.samples


def _advise_whole_batches(finding: Finding, loader: Loader) -> None:
    settings, name = loader.settings, fixes.dataset_expression(loader)
    size, sampler = settings.get("batch_size"), settings.get("sampler")
    finding.detail += f" It is fetched row by row, in {size:,} calls for each batch, which are then stacked."
    advice = "Fetch whole batches, with one slice of the table for each"
    if loader.dataset.type == "TensorDataset" and name.isidentifier() and fixes.has_plain_sampler(loader):
        batches = (
            f"torch.utils.data.BatchSampler(torch.utils.data.{sampler}({name}), {size}, {settings.get('drop_last')})"
        )
        unset = {key: "False" for key in ("shuffle", "drop_last") if settings.get(key)}
        fixes.offer(finding, loader, advice, batch_size="None", sampler=batches, **unset)
    else:
        how = "let __getitem__ take a list of indices, and give the DataLoader `batch_size=None` and a BatchSampler as "
        fixes.append(finding, f"{advice}: {how}its `sampler`. Convert the table to tensors once, in __init__.")
    fixes.append(finding, _gain(loader, 1.0, False, StepCost()))


def _gain(loader: Loader, share: float, is_exact: bool, step: StepCost) -> str:
    """Workers fetch beside the loop, which then waits only for what they take beyond its own work."""
    pace = loader.pace
    now, beside = pace.wait_seconds + pace.work_seconds, loader.workers and step.kind != "transfer"
    then = max(now * (1 - share), pace.work_seconds) if beside else now - pace.wait_seconds * share
    bound = "about" if is_exact else "at best about"
    return f"The loop's {wording.duration(now)} would then be {bound} {wording.duration(max(then, now / 100))}."
