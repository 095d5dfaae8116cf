"""Sample apps, and a scripted agent that calls them by executing code in a Python REPL."""

import contextlib
import io
import json
import random
import traceback
from types import SimpleNamespace

from trajectories.run import Call, Message, Outcome, Run

PEOPLE = ["Marta Okafor", "Ivo Lindqvist", "Priya Raman", "Tomas Brandt", "Yuki Morita", "Nadia Haddad"]
GENRES = ["jazz", "blues", "techno", "reggae"]


class SampleApps:
    def __init__(self, seed):
        rng = random.Random(seed)
        self.email = f"owner{rng.randrange(10**4, 10**5)}@example.org"
        self.passwords = {app: f"pw{rng.getrandbits(40):x}" for app in ("tunes", "wallet", "book")}
        self.token = f"tk{rng.getrandbits(48):x}"
        self.tracks = [
            {
                "track_id": track_id,
                "title": f"Song {rng.getrandbits(24):x}",
                "genre": GENRES[track_id % 4],
                "play_count": plays,
            }
            for track_id, plays in zip(
                rng.sample(range(10**4, 10**5), 23), rng.sample(range(100, 900), 23), strict=True
            )
        ]
        self.contacts = [
            {"name": name, "email": f"{name.split()[0].lower()}{seed}@example.net", "relationship": relationship}
            for name, relationship in zip(PEOPLE, ["friend", "coworker", "cousin"] * 2, strict=True)
        ]
        self.requests = [
            {
                "request_id": rng.randrange(10**5, 10**6),
                "sender": {"email": contact["email"]},
                "amount": 9,
                "status": status,
            }
            for contact in self.contacts
            for status in ("pending", "approved")
        ]
        self.done = []

    def apis(self):
        def create_login(app):
            def log_in(username, password):
                if (username, password) != (self.email, self.passwords[app]):
                    raise PermissionError("Invalid credentials")
                return {"access_token": self.token}

            return log_in

        def create_list_endpoint(records, *fields):
            def get_page(access_token=None, page_index=0, page_limit=5, **filters):
                if access_token != self.token:
                    raise PermissionError("You are not authorized to read this list")
                matches = [record for record in records if filters.items() <= record.items()]
                return [
                    {field: record[field] for field in fields or record}
                    for record in matches[page_index * page_limit :][:page_limit]
                ]

            return get_page

        def create_write_endpoint(name):
            return lambda **args: (
                self.done.append((name, args)) or {"message": "Done.", "list_id": 70_000 + len(self.token)}
            )

        passwords = [{"account_name": app, "password": password} for app, password in self.passwords.items()]
        return SimpleNamespace(
            docs=SimpleNamespace(describe=lambda app: {"app": app, "example": {"username": "user@example.com"}}),
            owner=SimpleNamespace(
                show_profile=lambda: {"email": self.email},
                show_passwords=lambda: passwords,
                finish_task=create_write_endpoint("finish_task"),
            ),
            tunes=SimpleNamespace(
                login=create_login("tunes"),
                show_library=create_list_endpoint(self.tracks, "track_id", "title"),
                show_track=lambda track_id: next(track for track in self.tracks if track["track_id"] == track_id),
                create_list=create_write_endpoint("create_list"),
                add_track_to_list=create_write_endpoint("add_track_to_list"),
            ),
            book=SimpleNamespace(login=create_login("book"), search_contacts=create_list_endpoint(self.contacts)),
            wallet=SimpleNamespace(
                login=create_login("wallet"),
                show_requests=create_list_endpoint(self.requests),
                send_money=create_write_endpoint("send_money"),
                deny_request=create_write_endpoint("deny_request"),
            ),
        )


class RecordingRepl:
    def __init__(self, task, **namespace):
        self.task, self.namespace, self.steps = task, namespace, [Message("user", task)]

    def __call__(self, code):
        """Execute `code` and return its output. As in many REPLs, that includes the traceback of an exception."""
        output = io.StringIO()
        with contextlib.redirect_stdout(output):
            try:
                exec(compile(code, "<cell>", "exec"), self.namespace)
            except Exception as error:
                print("".join(traceback.format_exception(type(error), error, error.__traceback__.tb_next)))
        self.steps.append(Call("python", {"code": code}, output.getvalue() or "Done."))
        return output.getvalue()

    def build_run(self, run_id):
        return Run(format="test", id=run_id, task=self.task, steps=self.steps, outcome=Outcome(True))


def _start_session(task, seed, *apps):
    sample_apps = SampleApps(seed)
    repl = RecordingRepl(task, apis=sample_apps.apis(), json=json)
    repl(f"# What can {apps[0]} do?\nprint(apis.docs.describe(app='{apps[0]}'))")
    repl("print(apis.owner.show_profile())\nprint(apis.owner.show_passwords())")
    for app in apps:
        repl(
            f"result = apis.{app}.login(username='{sample_apps.email}', password='{sample_apps.passwords[app]}')\n"
            f"{app}_token = result['access_token']\nprint('Logged in:', result)"
        )
    return sample_apps, repl


def _build_pagination_code(variable, call_prefix):
    return (
        f"{variable} = []\npage_index = 0\nwhile True:\n"
        f"    page = {call_prefix}, page_index=page_index, page_limit=20)\n"
        f"    if not page:\n        break\n    {variable}.extend(page)\n    page_index += 1\nprint(len({variable}))"
    )


def record_playlist_run(seed, genre, title):
    task = f'Create a list called "{title}" with all the {genre} tracks in my library.'
    _, repl = _start_session(task, seed, "tunes")
    repl("print(apis.tunes.show_library())")
    repl(_build_pagination_code("library", "apis.tunes.show_library(access_token=tunes_token"))
    repl("print(apis.tunes.show_track(track_id=library[0]['track_id']))")
    repl(
        f"# keep only {genre}\n{genre}_tracks = []\nfor entry in library:\n"
        f"    track = apis.tunes.show_track(track_id=entry['track_id'])\n    if track['genre'] == '{genre}':\n"
        f"        {genre}_tracks.append(track)\n        print(f\"Found {{track['title']}}\")"
    )
    repl(
        f"new_list = apis.tunes.create_list(access_token=tunes_token, title={title!r})\nfor track in {genre}_tracks:\n"
        "    try:\n        apis.tunes.add_track_to_list(access_token=tunes_token, list_id=new_list['list_id'], "
        "track_id=track['track_id'])\n    except Exception as e:\n        print('failed', e)"
    )
    repl("apis.owner.finish_task()")
    return repl.build_run(f"list-{seed}")


def record_most_played_run(seed, genre):
    sample_apps, repl = _start_session(
        f"What is the title of the most played {genre} track in my library?", seed, "tunes"
    )
    repl("print(apis.tunes.show_library(access_token=tunes_token, page_limit=50))")
    repl(_build_pagination_code("library", "apis.tunes.show_library(access_token=tunes_token"))
    title = repl(
        "tracks = [apis.tunes.show_track(track_id=t['track_id']) for t in library]\n"
        f"best = max((t for t in tracks if t['genre'] == '{genre}'), key=lambda t: t['play_count'])\n"
        "print(best['title'])"
    )
    repl(f"apis.owner.finish_task(answer={title.strip()!r})")
    return repl.build_run(f"played-{seed}")


def record_payment_run(seed, name, amount, memo):
    sample_apps, repl = _start_session(f'Send ${amount} to {name} with the memo "{memo}".', seed, "book", "wallet")
    repl(f"print(apis.book.search_contacts(access_token=book_token, name={name!r}))")
    email = next(contact["email"] for contact in sample_apps.contacts if contact["name"] == name)
    repl(
        f"print(apis.wallet.send_money(access_token=wallet_token, receiver={email!r}, amount={amount}, memo={memo!r}))"
    )
    repl("apis.owner.finish_task()")
    return repl.build_run(f"pay-{seed}")


def record_deny_requests_run(seed, relationship):
    _, repl = _start_session(f"Deny all pending payment requests from my {relationship}s.", seed, "book", "wallet")
    repl(
        "def fetch_all(fn, **kw):\n    '''Pages through.'''\n    out = []\n    for i in range(100):\n"
        "        batch = fn(page_index=i, **kw)\n        if len(batch) == 0:\n            break\n"
        "        out += batch\n    return out\n"
        f"{relationship}_emails = {{c['email'] for c in fetch_all(apis.book.search_contacts, access_token=book_token, "
        f"relationship='{relationship}')}}"
    )
    repl(
        "for r in fetch_all(apis.wallet.show_requests, access_token=wallet_token, status='pending'):\n"
        f"    if r['sender']['email'] in {relationship}_emails:\n"
        "        print(apis.wallet.deny_request(access_token=wallet_token, request_id=r['request_id']))"
    )
    repl("print(apis.wallet.show_requests(access_token=wallet_token, status='pending'))")
    repl("apis.owner.finish_task()")
    return repl.build_run(f"deny-{seed}")


def record_verbose_run(seed, rounds):
    """A run with `rounds` cells of local computation between its API calls."""
    task = "Send $12 to each coworker who has a pending request, and make a list of my techno tracks."
    _, repl = _start_session(task, seed, "book", "wallet", "tunes")
    repl(_build_pagination_code("people", "apis.book.search_contacts(access_token=book_token, relationship='coworker'"))
    repl(_build_pagination_code("requests", "apis.wallet.show_requests(access_token=wallet_token, status='pending'"))
    repl(_build_pagination_code("library", "apis.tunes.show_library(access_token=tunes_token"))
    repl("tracks = [apis.tunes.show_track(track_id=entry['track_id']) for entry in library]")
    for _ in range(rounds):
        repl(
            "matching_tracks = []\nfor current_track in tracks:\n    track_genre = current_track['genre'].lower()\n"
            "    if track_genre == 'techno' and current_track['play_count'] > 0:\n"
            "        matching_tracks.append(current_track)\n"
            "tracks = sorted(matching_tracks, key=lambda current_track: current_track['play_count'], reverse=True)"
        )
    repl(
        "senders = set()\nfor request in requests:\n    senders.add(request['sender']['email'])\n"
        "for person in people:\n    if person['email'] in senders:\n"
        "        apis.wallet.send_money(access_token=wallet_token, receiver=person['email'], amount=12)"
    )
    repl(
        "made = apis.tunes.create_list(access_token=tunes_token, title='Hard Beats')\nfor track in tracks:\n"
        "    apis.tunes.add_track_to_list(access_token=tunes_token, list_id=made['list_id'], "
        "track_id=track['track_id'])"
    )
    repl("apis.owner.finish_task()")
    return repl.build_run(f"long-{seed}")
