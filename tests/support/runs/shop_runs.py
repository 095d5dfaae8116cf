"""Synthetic runs of a shop."""

from tests.support.runs.run_builders import build_call, build_run

REFUND_TASK = "Refund order A-77712 of zoe@example.com."
QUICK_REFUND_TASK = "Give the money back for order A-77712."
CLOSE_TICKET_TASK = "Close ticket T-55501."
INVITE_TASK = "Invite zoe@example.com to the workspace."


def _build_refund_calls(order):
    return [
        build_call("get_order", {"order_id": order, "status": "delivered", "payment_id": f"P{order}9"}, order_id=order),
        build_call("refund_payment", {"status": "refunded"}, payment_id=f"P{order}9"),
    ]


def build_refund_run(number, email=None, **fields):
    order, email = f"A-100{number}", email or f"buyer{number}@example.com"
    find_call = build_call("find_customer", {"orders": [order], "status": "active"}, email=email)
    limits_call = build_call("get_limits", {"refunds": "allowed"}, email=email)
    return build_run(
        f"refund-{number}",
        f"Refund order {order} of {email}.",
        find_call,
        limits_call,
        *_build_refund_calls(order),
        **fields,
    )


def build_quick_refund_run(number, **fields):
    """The side effect of `build_refund_run` with fewer steps, which gives a separate memory."""
    order = f"A-200{number}"
    return build_run(
        f"quick-{number}", f"Give the money back for order {order}.", *_build_refund_calls(order), **fields
    )


def build_close_ticket_run(number, **fields):
    ticket = f"T-300{number}"
    close_call = build_call("close_ticket", {"status": "closed"}, ticket_id=ticket)
    return build_run(f"close-{number}", f"Close ticket {ticket}.", close_call, **fields)


def build_invite_run(number, **fields):
    email = f"guest{number}@example.com"
    invite_call = build_call("invite_user", {"status": "invited"}, email=email)
    return build_run(f"invite-{number}", f"Invite {email} to the workspace.", invite_call, **fields)
