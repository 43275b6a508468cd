"""What the loop does with each loader's batches: whether a model runs on them, and whether it learns from them."""

from __future__ import annotations

import math
import sys
import threading
from types import FrameType
from typing import Any

from dlmagic.introspect import arrays, layout
from dlmagic.probe.error_guard import ErrorGuard
from dlmagic.probe.training import graphs, holding
from dlmagic.probe.training.feed import Feed
from dlmagic.probe.training.hands import Hand
from dlmagic.probe.training.losses import Losses, Step
from dlmagic.probe.training.surveyor import Surveyor

_WATCHED_STEPS = 3
_MAX_CALLS, _LEAST_CALLS = 4000, 300  # in one step; a loader gets three times the most in all
_LIBRARY_FACTOR = 16  # a library may transform each batch, and call its callbacks, before the model
_MOST_HANDS = 16
_EXAMINATIONS = 4  # of a graph or a stack, for each loader
_FIRST_NODES = 4
_EVALUATING = ("validation_step", "test_step")  # methods of a Lightning model, which is never itself called


class BatchUse:
    def __init__(self, losses: Losses, surveyor: Surveyor, guard: ErrorGuard) -> None:
        self.losses, self.surveyor, self.guard = losses, surveyor, guard
        self.hands: list[Hand] = []
        self.delivered_at = 0.0
        self.latest: Hand | None = None  # the last to deliver
        self._fresh: list[Hand] = []  # those that have delivered since the last backward
        self._trained: list[Hand] = []  # at the last backward
        self._rounds = 0  # backward calls with a new batch
        self._calls = self._most_calls = 0
        self._awaits_model = self._follows_model = False  # for the role and the lead; for the survey
        self._axes_of: Feed | None = None  # whose first recurrent or attention layer is awaited
        self._listener: Any = None

    def begin_epoch(self, feed: Feed, epoch: int) -> Hand:
        for each in self.hands:
            each.is_passed_over = each.delivered > 0
        kept = [each for each in self.hands if not each.has_ended and each.dropped_at > self.delivered_at]
        for left in {each.feed for each in self.hands} - {feed, *(each.feed for each in kept)}:
            left.deliveries.shed()
        self.hands = [*kept[1 - _MOST_HANDS :], hand := Hand(feed, epoch)]
        return hand

    def on_delivery(self, hand: Hand, now: float, node: int) -> None:
        latest, self.latest, self.delivered_at = self.latest, hand, now
        hand.delivered += 1
        hand.is_passed_over = False
        if latest is not hand:
            self._close_nodes(latest, node)
            self.hands += [hand] * (hand not in self.hands)
        if hand.nodes is None:
            self._fresh = [*self._fresh[1 - _MOST_HANDS :], hand] if self._fresh else [hand]
        if hand.nodes is None or latest is not hand:
            hand.nodes = range(node, sys.maxsize)

    def on_end(self, hand: Hand) -> None:
        hand.has_ended = True
        if hand.is_direct:
            self._close_nodes(hand, graphs.next_node_number())

    @staticmethod
    def _close_nodes(hand: Hand | None, node: int) -> None:
        if hand and hand.nodes is not None:
            hand.nodes = range(hand.nodes.start, min(node, hand.nodes.stop))

    def would_listen(self, hand: Hand) -> tuple[bool, bool] | None:
        """Whether for the role and the lead, and whether for the survey; None for neither."""
        feed = hand.feed
        follows = hand.delivered <= _WATCHED_STEPS and self.surveyor.wants_model(hand)
        doubts = hand.delivered <= _WATCHED_STEPS and feed.axes.is_in_doubt
        if not hand.delivered or (hand.lead and feed.use.model_ran and not (follows or doubts)):
            return None
        wanted = (
            feed.deliveries.recent[-1].number <= _WATCHED_STEPS and not feed.use.model_ran
            if hand.is_direct
            else hand.lead is None
        )
        wanted &= feed.heard_calls < _WATCHED_STEPS * _MAX_CALLS
        return (wanted, follows) if (wanted or follows or doubts) and not sys.getprofile() else None

    def listen(self, hand: Hand) -> None:
        """In a loader's first steps, follow the loop's calls until one is a module's, or for a survey, a layer's.

        A hook on modules, or a patch, would change what torch.compile makes of them.
        """
        if reasons := self.would_listen(hand):
            self._awaits_model, self._follows_model = reasons
            self._axes_of = hand.feed if hand.feed.axes.begin_step() else None
            is_far = hand.is_by_library and not hand.feed.use.model_ran
            hand.feed.heard_calls += _LEAST_CALLS * self._awaits_model
            self._calls, self._most_calls = 0, _MAX_CALLS * (_LIBRARY_FACTOR if is_far else 1)
            self._listener = self._on_call
            sys.setprofile(self._listener)

    def stop_listening(self) -> None:
        if self._listener:
            if sys.getprofile() is self._listener:
                sys.setprofile(None)
            if self.latest and self._awaits_model:
                self.latest.feed.heard_calls += max(0, self._calls - _LEAST_CALLS)
            self._listener = None

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> None:
        self._calls += 1
        if event == "c_call" and self._axes_of:
            self._axes_of.axes.on_builtin(argument.__name__)
        module = frame.f_globals.get("__name__") if event == "call" else None
        is_model = module == "torch.nn.modules.module" and frame.f_code.co_name.endswith("call_impl")
        is_model |= module is not None and frame.f_code.co_name in _EVALUATING and "self" in frame.f_code.co_varnames
        goes_on = self._calls < self._most_calls and self._listener
        if is_model or (module == "torch._dynamo.eval_frame" and not _is_torchs_own(frame)):
            hands, goes_on = [each for each in self.hands if each.delivered and not each.is_over], False
            hands = [each for each in hands if not each.is_passed_over]
            if self._awaits_model:
                self._awaits_model = False
                self._on_model(hands)
                with self.guard:
                    _compare_rows(frame, hands)
            if self._follows_model:
                with self.guard:
                    self._follows_model = goes_on = self.surveyor.on_module(frame, hands)
            if (feed := self._axes_of) and is_model and [each.feed for each in hands] == [feed]:
                with self.guard:
                    expects_layer = feed.axes.on_module(frame, feed.deliveries)
                    feed.use.crossed, self._axes_of = feed.axes.crossed, None if expects_layer is None else feed
                    goes_on = goes_on or (expects_layer and self._calls < self._most_calls)
            goes_on = goes_on and is_model  # compiled code is left alone
        if not goes_on:
            sys.setprofile(None)

    def _on_model(self, hands: list[Hand]) -> None:
        for hand in hands:
            hand.note_first_step()
            feed, use = hand.feed, hand.feed.use
            if not use.model_ran:
                use.model_ran, use.with_gradients = True, sys.modules["torch"].is_grad_enabled()
                use.role, feed.ran_alone = use.role or "evaluation", hand is self.latest

    def on_backward(self, loss: Any) -> None:
        trained = self._training_hands(loss)
        self.losses.on_backward(loss, [hand.now() for hand in trained])
        if self.surveyor.awaits_step:
            self.surveyor.on_backward(loss, trained, self.losses.count)
        for hand in trained:
            hand.add_backwards(1)

    def trains_only(self, hand: Hand) -> bool:
        """Whether a finite loss would now do no more than `on_finite_loss` does."""
        is_settled = self.losses.is_calm and not self.surveyor.awaits_step
        return is_settled and self._trained == self._fresh == [hand]

    def on_finite_loss(self, value: float, updates: int) -> None:
        """One that was read earlier, after so many updates."""
        [hand] = self._training_hands(None)
        self.losses.on_finite(Step(value, updates, [hand.now()]))
        hand.add_backwards(1)

    def pass_over(self, hand: Hand, batches: int, losses: int) -> None:
        """Only count so many of its batches, and the finite losses among them."""
        hand.step, hand.delivered = hand.step + batches, hand.delivered + batches
        hand.add_backwards(losses)
        self.losses.pass_over(hand.feed, losses)

    def on_optimizer_step(self, optimizer: Any) -> None:
        self.losses.on_optimizer_step(optimizer)
        self.surveyor.updates += 1
        if not self.losses.count:  # the gradients come from torch.func or torch.autograd.grad
            self._training_hands(None)

    def _training_hands(self, loss: Any) -> list[Hand]:
        """A second backward with no new batch between, as in a GAN, is of the same loaders as the first."""
        if (fresh := self._fresh) == self._trained and len(fresh) == 1:  # the usual step
            self._rounds += 1
            fresh[0].nodes, fresh[0].feed.last_round, self._fresh = None, self._rounds, []
        elif fresh:
            if len(fresh) > 1:  # other threads may run loops of their own
                fresh = [each for each in fresh if each.thread == threading.get_ident()] or fresh
            self._fresh = [each for each in self._fresh if each not in fresh]
            self._rounds += 1
            # Of a loader that fetches several ahead, the next few steps bring no delivery.
            waiting = [each for each in self._trained if each not in fresh and each.backwards < each.delivered]
            self._trained = [each for each in fresh if self._is_trained_on(each, loss, is_alone=not fresh[1:])]
            self._trained += [each for each in waiting if (each.lead or 1) > 1 and not each.is_direct]
            for hand in fresh:
                hand.nodes, hand.feed.last_round = None, self._rounds
            for hand in self._trained:
                hand.feed.use.role = "training"
                if not hand.is_over:
                    hand.note_first_step()
        return self._trained

    def _is_trained_on(self, hand: Hand, loss: Any, is_alone: bool) -> bool:
        feed = hand.feed
        is_regular = feed.last_round == self._rounds - 1  # it came anew for the step before, too
        if feed.use.role == "training":
            is_left = hand.is_passed_over and hand.dropped_at < math.inf and not is_regular
            return is_alone or not (hand.is_over or is_left)
        if is_regular and not hand.is_over and (hand is self.latest or not feed.ran_alone):
            return True
        feed.examinations += 1
        if feed.examinations > _EXAMINATIONS:
            return is_alone and not hand.is_over
        if feed.ran_alone and (hand.is_over or not is_alone):  # the model has had it: did that lead to this loss?
            nodes = hand.nodes if feed.use.with_gradients and hand.nodes else range(0)
            nodes = nodes[:_FIRST_NODES] if hand is self.latest else nodes  # the later ones may be another batch's
            return any(number in nodes for number in graphs.node_numbers(loss))
        if hand.is_over or hand.dropped_at < math.inf:  # it may have been looked at, and other data trained on
            is_aside = hand is self.latest and holding.is_set_aside(hand.now())
            if is_aside and hand.delivered == 1 == hand.epoch and feed.use.with_gradients:
                feed.use.role, feed.use.model_ran = "", False  # the model that was seen ran on that
            return hand is self.latest and not is_aside
        return not hand.is_passed_over


def _compare_rows(frame: FrameType, hands: list[Hand]) -> None:
    """With batch_size=None, only what the model is given tells a batch from a sample with that shape."""
    if unbatched := [each.feed for each in hands if not each.feed.deliveries.is_batched]:
        given = frame.f_locals  # as it is: Python writes it back after a profiler's call
        parts = layout.flatten([given.get("args"), given.get("kwargs")])
        shapes = [arrays.shape_of(part) for _, part in parts if arrays.is_array(part)]
        for feed in unbatched:
            sizes = {part.shape[0] for each in feed.deliveries.recent[-3:] for part in each.leaves[:1] if part.shape}
            feed.use.took_rows |= any(len(shape) > 1 and shape[0] in sizes for shape in shapes)


def _is_torchs_own(frame: FrameType | None) -> bool:
    """Such as `zero_grad`, which goes through the compiler's wrapper to be left uncompiled."""
    while frame and str(frame.f_globals.get("__name__")).startswith(("torch._dynamo", "contextlib")):
        frame = frame.f_back
    return bool(frame and frame.f_globals.get("__name__") == "torch._compile")
