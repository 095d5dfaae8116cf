"""Runs with a canary value in every field that can hold one. `parts` lists the `OPTIONAL_PARTS` to include."""

import json

from trajectories.run import Call, Message, Run

OPTIONAL_PARTS = ["error", "keys", "status", "prose", "loop", "observation", "url", "escaped"]


def _build_run(steps, observation=""):
    return Run(format="sample", task=steps[0].text, steps=steps, observation=observation)


def _create_call_builder(parts):
    def build_call(tool, args, result, error=False):
        text = result if isinstance(result, str) else json.dumps(result, ensure_ascii="escaped" in parts)
        return Call(tool, args, text, error)

    return build_call


def build_api_run(values, parts):
    build_call = _create_call_builder(parts)
    task = f'Move the shipment {values["shipment"]} of {values["customer"]} to the depot "{values["depot"]}".'
    status = values["status"] if "status" in parts else "waiting"
    shipment = {
        "id": values["record"],
        "status": status,
        "title": values["title"],
        "owner": {"name": values.get_encoded("customer")},
    }
    move_args = {
        "shipment_id": values["record"],
        "depot": values["depot"],
        "route": values["route"],
        "mode": values["mode"],
    }
    routes = [
        {"route": values["route"], "state": values["route state"]},
        {"route": values["other route"], "state": "closed"},
    ]
    shipment["history"] = [values["route state"]]
    if "keys" in parts:
        routes = {
            values["region"]: {values["carrier"]: {"status": "open", "route": values["route"]}},
            values["other region"]: {},
        }
        move_args |= {
            "options": {values["option key"]: values["option"], values["depot"]: {values["inner key"]: True}},
            values["carrier"]: 1,
        }
    if "url" in parts:
        move_args["callback"] = (
            f"https://example.org/{values.get_encoded('folder')}/moves?for={values.get_encoded('customer')}"
        )
    if "prose" in parts:
        move_args["comment"] = f"Moved for {values.get_encoded('customer')} as {values['colleague']} asked"
    steps = [
        Message("user", task),
        build_call(
            "get_shipment", {"reference": values["shipment"], "customer": values.get_encoded("customer")}, shipment
        ),
        build_call("list_routes", {"shipment_id": values["record"]}, {"routes": routes}),
    ]
    if "loop" in parts:
        steps += [
            build_call("get_route", {"route": values[name]}, {"kind": values["kind"]})
            for name in ("route", "other route")
        ]
    if "error" in parts:
        error = (
            f"Error: route {values['other route']} is closed to {values.get_encoded('depot')} by {values['blocker']}"
        )
        steps.append(build_call("move_shipment", move_args | {"route": values["other route"]}, error, error=True))
    moved_shipment = {
        "id": values["record"],
        "status": values["new status"] if "status" in parts else "moved",
        values["flag"]: True,
    }
    steps += [
        build_call(
            "move_shipment", move_args, f"Shipment moved to {values['dock']}" if "prose" in parts else moved_shipment
        ),
        build_call(
            "get_shipment",
            {"reference": values["shipment"], "customer": values.get_encoded("customer")},
            moved_shipment,
        ),
        Message("assistant", f"{values['title']} is on its way to {values['depot']}."),
    ]
    return _build_run(
        steps, f"Signed in as {values['operator']}. Mode: {values['mode']}" if "observation" in parts else ""
    )


def build_conversation_run(values, parts):
    build_call = _create_call_builder(parts)
    booking = {"booking_id": values["booking"], "status": values["status"] if "status" in parts else "confirmed"}
    cards = (
        {values["card"]: {"source": values["bank"], "id": values["card"]}}
        if "keys" in parts
        else [{"id": values["card"]}]
    )
    cancel_args = {"booking_id": values["booking"], "reason": values["reason"], "refund_to": values["card"]}
    steps = [
        Message("user", f"Hello, I am {values['guest']}. I want to cancel my booking at {values['hotel']}."),
        Message("assistant", f"Of course, {values['guest']}. What is your login?"),
        Message("user", f"It is {values['login']}."),
        build_call("find_guest_by_login", {"login": values.get_encoded("login")}, values["account"]),
        build_call(
            "get_guest",
            {"guest_id": values["account"]},
            {"cards": cards, "bookings": [values["booking"], values["other booking"]]},
        ),
        build_call(
            "get_booking",
            {"booking_id": values["booking"]},
            booking | {"hotel": values["hotel"], values["extra"]: "active"},
        ),
    ]
    if "loop" in parts:
        steps.append(
            build_call("get_booking", {"booking_id": values["other booking"]}, {"hotel": values["other hotel"]})
        )
    steps += [
        Message(
            "assistant", f"I will cancel {values['booking']} and refund {values['card']}. Do you confirm? (yes/no)"
        ),
        Message("user", f"Yes, please. The reason is {values['reason']}."),
    ]
    if "error" in parts:
        error = {
            "error": f"the card {values.get_encoded('old card')} of {values['guest']} has expired",
            "code": values["error code"],
        }
        steps.append(build_call("cancel_booking", cancel_args | {"refund_to": values["old card"]}, error, error=True))
    cancelled_booking = booking | {"status": values["new status"] if "status" in parts else "cancelled"}
    steps += [
        build_call(
            "cancel_booking",
            cancel_args,
            f"{cancelled_booking['status']} by {values['clerk']}." if "prose" in parts else cancelled_booking,
        ),
        Message("assistant", f"Your stay at {values['hotel']} is cancelled."),
    ]
    return _build_run(steps)


def _build_page(values, path, title, *elements):
    lines = [f"URL: https://example.org/{path}", f"RootWebArea '{title}'", "\t[10] navigation ''"]
    lines += ["\t\t[11] link 'Projects'", f"\t\t[12] link '{values['workspace']}'", "\t[20] main ''"]
    return "\n".join(lines + [f"\t\t{element}" for element in elements])


def build_browser_run(values, parts):
    task = f'Add a label "{values["label"]}" to the project {values["project"]}.'
    path = f"{values.get_encoded('owner')}/{values.get_encoded('project')}"
    field = f"Name in {values['section']}" if "keys" in parts else "Name"
    save_label = f"Save to {values['board']}" if "status" in parts else "Save"
    links = [
        f"[31] link '{values['project']}'",
        f"[32] link '{values['other project']}'",
        f"[33] button 'Open {values['project']}'",
    ]
    form = [
        f"[40] group '{values['group']}'",
        f"\t[41] textbox '{field}'",
        f"\t[42] combobox 'Colour' value='{values['old colour']}'",
        f"\t\t[43] option '{values['colour']}'",
        f"\t[44] checkbox '{values['checkbox']}'",
        f"\t[45] button '{save_label}'",
        f"[46] tab '{values['tab']}'",
    ]
    form_page = _build_page(values, f"{path}/labels", values["title"], *form)
    open_call = Call("click", {"bid": "33" if "escaped" in parts else "31"}, form_page)
    steps = [
        Message("user", task),
        Call(
            "click",
            {"bid": "12" if "loop" in parts else "11"},
            _build_page(values, "projects", values["list title"], *links),
        ),
        Call("goto", {"url": f"https://example.org/{path}/labels"}, form_page) if "url" in parts else open_call,
        Call("click", {"bid": "46"}, f"{form_page}\n\t\t[47] heading '{values['heading']}'"),
    ]
    if "error" in parts:
        alert = f"{form_page}\n\t\t[48] alert ''\n\t\t\tStaticText 'A name is required by {values.get_encoded('rule')}'"
        steps.append(Call("click", {"bid": "45"}, f"Error: the button is covered by {values['cover']}\n{alert}", True))
    message = (
        f"Label {values['label']} was saved by {values['operator']}" if "prose" in parts else "The label was saved"
    )
    saved_page = _build_page(
        values,
        f"{path}/labels/{values.get_encoded('label')}",
        values["label"],
        "[50] alert ''",
        f"\tStaticText '{message}'",
    )
    steps += [
        Call("fill", {"bid": "41", "value": values["label"]}, form_page.replace(f"'{field}'", f"'{field}' value='x'")),
        Call(
            "select_option",
            {"bid": "42", "options": values["colour"]},
            form_page.replace(values["old colour"], values["colour"]),
        ),
        Call("click", {"bid": "44"}, f"{form_page}, checked"),
        Call("click", {"bid": "45"}, saved_page),
        Message("assistant", f"Added {values['label']}."),
    ]
    return _build_run(steps, _build_page(values, "", values["home title"]))
