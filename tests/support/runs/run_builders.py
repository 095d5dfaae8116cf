"""Builders of runs, and synthetic runs for train bookings, a team chat, an inventory site and router support."""

import json

from trajectories.run import Call, Message, Outcome, Run


def build_call(tool, result, *, error=False, by_user=False, **args):
    return Call(tool, args, result if isinstance(result, str) else json.dumps(result), error, by_user)


def build_run(run_id, task, *steps, **fields):
    steps = [Message("user", task), *(Message("user", step) if isinstance(step, str) else step for step in steps)]
    return Run(format="sample", id=run_id, task=task, steps=steps, outcome=Outcome(True), **fields)


def build_booking_run(number, request, write_tool, *, by_phone=False):
    """A conversation that identifies a rider, reads a booking and, after confirmation, calls `write_tool`."""
    rider, booking, seat = f"rider_{number}4410", f"BK-{number}7731", f"S{number}0092"
    email, phone = f"sample{number}@example.com", f"555-010-{number}000"
    record = {"booking_id": booking, "status": "confirmed", "seats": [{"seat_id": seat, "coach": "quiet"}]}
    writes = {
        "cancel_booking": ({"booking_id": booking}, "cancelled"),
        "upgrade_booking_seats": ({"booking_id": booking, "seat_ids": [seat]}, "updated"),
    }
    args, status = writes[write_tool]
    return build_run(
        f"desk-{number}",
        f"Hello. {request}",
        f"My phone number is {phone}." if by_phone else f"My email is {email}.",
        build_call("find_rider_by_phone", rider, phone=phone)
        if by_phone
        else build_call("find_rider_by_email", rider, email=email),
        build_call("get_rider", {"bookings": ["BK-000001", booking]}, rider_id=rider),
        build_call("get_booking", {"booking_id": "BK-000001", "status": "expired"}, booking_id="BK-000001"),
        build_call("get_booking", record, booking_id=booking),
        build_call("think", "", thought="That is the one."),
        "Yes, go ahead.",
        build_call(write_tool, {**record, "status": status}, **args),
    )


CANCEL_BOOKING_TASK = "My email is new@example.com. Cancel booking BK-550123."
BOOKING_RUNS = [
    build_booking_run(1, "I want to cancel my train booking.", "cancel_booking"),
    build_booking_run(2, "Please cancel the booking for my trip.", "cancel_booking", by_phone=True),
    build_booking_run(3, "I would like to upgrade my seats.", "upgrade_booking_seats"),
]

INVITE_RUN = build_run(
    "invite",
    "Invite Wilhelmina to the workspace, her address is on www.first-site.example. Then post 'Hi all' in lobby.",
    build_call("get_page", "Reach me at wm@first-site.example", url="http://www.first-site.example"),
    build_call("invite_user", "Error: seat limit 250 reached for Wilhelmina", error=True, user="Wilhelmina", email="x"),
    build_call("invite_user", "ok", user="Wilhelmina", email="wm@first-site.example"),
    build_call("post_message", "ok", room="lobby", text="Hi all"),
)


def build_page(path, *lines):
    menu = ["RootWebArea 'Back office'", "\t[1] navigation ''", "\t\t[2] link 'Inventory'", "\t[3] main ''"]
    return "\n".join([f"URL: http://office.example/{path}", *menu, *(f"\t\t{line}" for line in lines)])


def build_restock_run(run_id, current_quantity, new_quantity):
    rows = ["[20] row ''", "\t[21] link 'Edit Copper Kettle'", "[22] row ''", "\t[23] link 'Edit Slate Tray'"]
    form = [f"[30] textbox 'Quantity' value='{current_quantity}'", "[31] button 'Save'"]
    return build_run(
        run_id,
        "7 more Copper Kettle arrived, update the stock",
        build_call("click", "Error: Timeout 500ms exceeded.\n" + build_page("items", *rows), error=True, bid="2"),
        build_call("click", build_page("items/9", *form), bid="23"),
        build_call("go_back", build_page("items", *rows)),
        build_call("click", build_page("items/8", *form), bid="21"),
        build_call("fill", build_page("items/8", *form), bid="30", value=new_quantity),
        build_call("click", build_page("items/8/done", "StaticText 'You saved the item.'"), bid="31"),
        observation=build_page("home"),
    )


def build_router_support_run(number, status_text, fix_tool):
    return build_run(
        f"line-{number}",
        "My router has no internet connection since this morning.",
        "All right, I am next to it.",
        build_call("check_router_lights", status_text, by_user=True),
        build_call(fix_tool, "Done.", by_user=True),
    )


ROUTER_SUPPORT_RUNS = [
    build_router_support_run(1, "Sleep Mode: ON\nCable Link: connected", "toggle_sleep_mode"),
    build_router_support_run(2, "Sleep Mode: OFF\nCable Link: disconnected", "reseat_cable_link"),
]
