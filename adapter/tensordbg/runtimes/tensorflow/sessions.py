"""Each `Session.run` is a run: of the script's own graph, or of a tapped copy."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.client.session import BaseSession
from tensorflow.python.framework import c_api_util, errors

from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import failure_of
from tensordbg.engine.faults import Unobservable
from tensordbg.engine.watch import Watch
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.tensorflow import open_sessions, replay
from tensordbg.runtimes.tensorflow.checking.sessions import Inspector
from tensordbg.runtimes.tensorflow.data import iterators
from tensordbg.runtimes.tensorflow.health.replays import GraphStep
from tensordbg.runtimes.tensorflow.session_copy import INLINE, run_unseen
from tensordbg.runtimes.tensorflow.session_plan import SessionPlan, details, ref_of
from tensordbg.runtimes.tensorflow.whole_graph import WholeGraph

_OPERATION, _SHAPE = operator.attrgetter("oper"), operator.attrgetter("shape")


def install(engine: Engine) -> None:
    guard, thread = engine.guard("stepping through Session.run"), engine.thread
    observer, checks, health = engine.observer, engine.checks, engine.health

    def plan_of(session: Any, feeds: Any, fetches: Any, targets: Any) -> SessionPlan:
        names = tuple(map(c_api.TF_OperationName, targets))
        key = (frozenset(map(ref_of, feeds)), tuple(map(ref_of, fetches)), names)
        # On the graph, because a plan refers to it and must not keep it alive.
        plans: dict[object, SessionPlan] = getattr(session.graph, "_tensordbg_plans", {})
        session.graph._tensordbg_plans = plans
        return plans.get(key) or plans.setdefault(key, SessionPlan(engine, session.graph, *key))

    def observe(session: Any, feeds: Any, fetches: Any, targets: Any) -> None:
        ends = [*(name for name, _ in map(ref_of, fetches)), *map(c_api.TF_OperationName, targets)]
        shapes = {ref_of(output): value.shape for output, value in feeds.items()}
        WholeGraph.of(engine, session.graph).observe(shapes, ends)

    def watch_of(plan: SessionPlan, number: int, feeds: Any) -> Watch:
        if observation := WholeGraph.of(engine, plan.graph).observation:
            observer.share(observation, plan.program)
        return engine.watch(number, plan.program, plan.details(feeds))

    def stepped(
        session: Any, number: int, feeds: Any, fetches: Any, targets: Any
    ) -> Callable[..., Any] | None:
        try:
            plan = plan_of(session, feeds, fetches, targets)
            is_close = plan.inspector and plan.inspector.is_watched_closely
            if not (is_close or engine.needs_nodes(plan.program, plan.may_write)):
                return None
            if session.sess_str:
                raise Unobservable("its session runs on a server")
            watch, fed = (
                watch_of(plan, number, feeds),
                {ref_of(output): value for output, value in feeds.items()},
            )
            if watch.only_keeps and (copy := plan.keeping_copy(fed, watch.retention.budget.memory)):
                return functools.partial(
                    run_copy, session, watch, functools.partial(copy.keep, session, watch, feeds, fed)
                )
            return functools.partial(
                run_copy, session, watch, functools.partial(plan.copy.run, session, watch, feeds)
            )
        except Unobservable as reason:
            engine.say_once(f"Cannot stop inside a Session.run: {reason}.")
            return None

    def run_copy(
        session: Any, watch: Watch, run: Callable[..., Any], check: Any, options: Any, metadata: Any
    ) -> Any:
        with open_sessions.stepping(session):
            results = run(options, metadata)
        check(results, watch)
        engine.end_run(watch)
        return results

    def inspector_of(session: Any, feeds: Any, fetches: Any, targets: Any) -> Inspector | None:
        try:
            plan = plan_of(session, feeds, fetches, targets)
        except Unobservable as reason:
            checks.cannot_watch(f"Cannot check a Session.run: {reason}.")
            return None
        inspector: Inspector = plan.inspector or Inspector(engine, plan)
        plan.inspector = inspector
        return inspector

    def begin_step(
        session: Any, number: int, feeds: Any, fetches: Any, targets: Any
    ) -> tuple[Inspector, Callable[[list[Any], Watch | None], None]] | None:
        """For training health. Gives what to call after the run."""
        inspector = inspector_of(session, feeds, fetches, targets)
        if not (inspector and (objectives := plan_of(session, feeds, fetches, targets).objectives)):
            return None
        step, old = (
            GraphStep(engine, objectives, functools.partial(inspector.read, session)),
            inspector.written_values(session),
        )
        # A run that only trains does not compute its loss.
        losses = tuple(each.loss.node[1] for each in objectives)

        def repeat(results: list[Any], watch: Watch | None) -> Watch:
            kept = inspector.drawn_in(watch.run) if watch else results[len(fetches) :]
            return inspector.repeat(session, number, feeds, old, kept, losses)[0]

        return inspector, lambda *ran: step.finish("Session.run", number, functools.partial(repeat, *ran))

    def explain(error: Any, session: Any, number: int, feeds: Any, fetches: Any, targets: Any) -> None:
        if isinstance(error, replay.NOT_REPLAYED) or session.sess_str or failure_of(error):
            return
        plan = plan_of(session, feeds, fetches, targets)
        if failure := plan.replay(session, watch_of(plan, number, feeds), feeds, error):
            failure.attach(error)

    @replaces(BaseSession, "_call_tf_sessionrun")
    def call_as_run(
        session: Any, options: Any, feed_dict: Any, fetch_list: Any, target_list: Any, run_metadata: Any
    ) -> Any:
        if thread.is_looking:
            given = c_api.TF_GetBuffer(options) if options else b""
            with c_api_util.tf_buffer(given + INLINE) as inline:
                return run_unseen(session, inline, feed_dict, fetch_list, target_list, run_metadata)
        number = engine.start_run(True, functools.partial(_describe, feed_dict, fetch_list, target_list))
        # Without a loop or a function of ours, either of which pydevd would trace.
        ends = map(_OPERATION, (*feed_dict, *fetch_list))
        what = (session._graph._graph_key, *map(c_api.TF_OperationName, (*ends, *target_list)))
        if observer.is_new_graph(
            "Session.run", what, tuple(map(_SHAPE, feed_dict.values())), is_called=False
        ):
            engine.host.untraced(observer.guard.call, observe, session, feed_dict, fetch_list, target_list)
        if iterators.initializers and not iterators.initializers.isdisjoint(what):
            iterators.note_feeds(session, feed_dict, what)
        inspector = (
            checks.guard.call(inspector_of, session, feed_dict, fetch_list, target_list)
            if checks.is_on
            else None
        )
        old = checks.guard.call(inspector.before, session) if inspector else None

        is_measured = health.is_on and health.is_due()
        step = (
            health.measure(begin_step, session, number, feed_dict, fetch_list, target_list)
            if is_measured
            else None
        )
        fetcher = step[0] if step else inspector

        def check(results: list[Any], watch: Watch | None) -> None:
            if step:
                health.measure(step[1], results, watch)
            if inspector:
                checks.guard.call(inspector.after, session, number, feed_dict, old or [], results, watch)

        may_step = engine.is_armed or (inspector and inspector.is_watched_closely)
        run = guard.call(stepped, session, number, feed_dict, fetch_list, target_list) if may_step else None
        try:
            if run:
                return run(check, options, run_metadata)
            fetches = [*fetch_list, *fetcher.extra_fetches] if fetcher else fetch_list
            results = run_unseen(session, options, feed_dict, fetches, target_list, run_metadata)
            check(results, None)
            return results[: len(fetch_list)]
        except errors.OpError as error:
            guard.call(explain, error, session, number, feed_dict, fetch_list, target_list)
            raise

    _say_if_armed(engine, "partial_run_setup", "Session.partial_run")
    _say_if_armed(engine, "_make_callable_from_options", "a function of the Keras 2 backend in graph mode")


def _describe(feeds: Any, fetches: Any, targets: Any) -> tuple[str, dict[str, object]]:
    return "Session.run", details(feeds, map(ref_of, fetches), map(c_api.TF_OperationName, targets))


def _say_if_armed(engine: Engine, method: str, what: str) -> None:
    original = getattr(BaseSession, method)

    @replaces(BaseSession, method)
    def call_and_say(*args: Any, **kwargs: Any) -> Any:
        if engine.is_armed:
            engine.say_once(f"Cannot stop at the nodes that {what} runs.")
        if engine.checks.is_on:
            engine.checks.cannot_watch(f"The nodes that {what} runs are not checked.")
        return original(*args, **kwargs)
