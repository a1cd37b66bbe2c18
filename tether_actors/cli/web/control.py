"""What an operator can do. Each action is safe to repeat, and gives the words that say what came of it."""

import tether_actors as ta
from tether_actors.cli.budgets import out_of_budget
from tether_actors.cli.view.spans import Json

_AT_REST = "idle", "stopped", "failed"
_TOO_LATE = "Too late: this call was already decided, or has expired or been stopped."


def _text(order: Json, name: str) -> str:
    value = order.get(name)
    if not isinstance(value, str):
        raise ta.ArgumentError(f"{name} must be text")
    return value


async def _spent_budget(host: ta.Host, info: ta.SessionInfo) -> str | None:
    """Words for the budget that keeps it from going on, if one does."""
    payer = await out_of_budget(host, info)
    if payer is None:
        return None
    return "its budget is used up" if payer is info else "a budget that it shares is used up"


async def _with_warning(host: ta.Host, order: Json, done: str) -> str:
    obstacle = await _spent_budget(host, await host.info(_text(order, "session")))
    return f"{done} The session cannot go on, since {obstacle}." if obstacle else done


async def _approve(host: ta.Host, order: Json) -> str:
    key = _text(order, "key")
    snapshot = await host.read((await host.info(key)).id)
    shown = _text(order, "arguments")
    if any(call.key == key and call.arguments != shown for call in snapshot.pending_calls):
        return "Not approved: the call's arguments have changed. Read them again."
    return "Approved." if await host.approve(key) else _TOO_LATE


async def _retry(host: ta.Host, order: Json) -> str:
    info = await host.info(_text(order, "session"))
    if info.status not in ("failed", "waiting", "paused") or info.next_offset != order.get("length"):
        return "Too late: the session has moved on."
    if obstacle := await _spent_budget(host, info):
        return f"Not tried again, since {obstacle}. Raise that, and it goes on."
    await host.enqueue(info.id, key=f"retry:{info.next_offset}")
    return "A worker will try it again."


async def _stop(host: ta.Host, order: Json) -> str:
    run = await host.tree(_text(order, "session"), forks=False)
    if all(info.status in _AT_REST for info in run):
        return "Too late: the run has already ended."
    await host.cancel(run[0].id)
    return "Stopped."


async def act(host: ta.Host, order: Json) -> str:
    match order.get("action"):
        case "approve":
            return await _approve(host, order)
        case "deny":
            return "Denied." if await host.deny(_text(order, "key"), _text(order, "text")) else _TOO_LATE
        case "answer" | "fail" as action:
            counts = await host.answer(_text(order, "key"), _text(order, "text"), is_error=action == "fail")
            return "Answered." if counts else _TOO_LATE
        case "stop":
            return await _stop(host, order)
        case "retry":
            return await _retry(host, order)
        case "budget":
            budget = ta.Budget(tokens=order.get("tokens"), steps=order.get("steps"))
            await host.update(_text(order, "session"), budget=budget)
            return await _with_warning(host, order, "The budget is set.")
        case "send":
            message = ta.Message.user(_text(order, "text"))
            await host.enqueue(_text(order, "session"), message, key=_text(order, "key"))
            return await _with_warning(host, order, "Sent.")
    raise ta.ArgumentError("there is no such action")
