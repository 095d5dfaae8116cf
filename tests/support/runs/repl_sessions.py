"""Long Python sessions that log in to several apps, page through results, filter, compute and write."""

import json

from trajectories.run import Call, Message, Outcome, Run

_EMAIL = "marta.okafor@example.org"
_PASSWORDS = {"book": "pw91ad2c", "wallet": "pw77f03b", "drive": "pw0c55e1", "mail": "pw3be812", "tunes": "pw64aa90"}


def _build_run(run_id, task, apps, *cells):
    """`cells` are (code, printed value) pairs that follow the logins to `apps`."""
    passwords = [{"account_name": app, "password": password} for app, password in _PASSWORDS.items()]
    logins = [
        (
            f"{app}_login = apis.{app}.login(username='{_EMAIL}', password='{_PASSWORDS[app]}')\n"
            f"{app}_access_token = {app}_login['access_token']\nprint({app}_login)",
            {"access_token": f"tk{index}f93a7c21d4", "token_type": "Bearer"},
        )
        for index, app in enumerate(apps)
    ]
    cells = [
        (f"print(apis.docs.describe(app='{apps[0]}'))", [{"name": "login", "description": "Log in."}]),
        ("print(apis.owner.show_profile())", {"first_name": "Marta", "email": _EMAIL}),
        ("print(apis.owner.show_passwords())", passwords),
        *logins,
        *cells,
    ]
    calls = [
        Call("python", {"code": code}, result if isinstance(result, str) else json.dumps(result))
        for code, result in cells
    ]
    return Run(format="test", id=run_id, task=task, steps=[Message("user", task), *calls], outcome=Outcome(True))


def _build_paging_code(variable, function, app, arguments=""):
    return f"""{variable} = []
page_index = 0
while True:
    page = apis.{app}.{function}(access_token={app}_access_token, {arguments}page_index=page_index, page_limit=20)
    if not page:
        break
    {variable}.extend(page)
    page_index += 1
print({variable}[:2])"""


_CONTACTS = [
    {"contact_id": 4417, "first_name": "Rose", "email": "rose.hill@example.net", "relationships": ["roommate"]},
    {"contact_id": 4418, "first_name": "Ivo", "email": "ivo.lind@example.net", "relationships": ["roommate"]},
]
_TRANSACTIONS = [
    {
        "transaction_id": 880123,
        "amount": 41.5,
        "description": "Electricity for March",
        "created_at": "2031-03-09T10:12:00",
        "sender": {"name": "Rose Hill", "email": "rose.hill@example.net"},
    }
]


def build_bill_split_run():
    return _build_run(
        "split",
        "Split last month's electricity bill equally with my roommates. The bills are in my drive. Request each share "
        'with the note "Power bill", unless they have paid already, and email them a summary.',
        ["drive", "book", "wallet", "mail"],
        (
            "files = apis.drive.show_directory(access_token=drive_access_token, directory_path='~/bills', "
            "recursive=True)\nprint(files)",
            ["/home/marta/bills/electricity/2031-02.txt", "/home/marta/bills/electricity/2031-03.txt"],
        ),
        (
            """import re
from datetime import datetime, timedelta
today = datetime.strptime(apis.book.get_current_date()['date'], '%A, %B %d, %Y')
last_month_end = today.replace(day=1) - timedelta(days=1)
month_key = last_month_end.strftime('%Y-%m')
bill_path = [f for f in files if 'electricity' in f.lower() and month_key in f and not f.endswith('.bak')][0]
bill = apis.drive.show_file(access_token=drive_access_token, file_path=bill_path)
print(bill)""",
            {"file_id": 7731, "content": "Account holder: Marta Okafor\nTotal Amount => $124.50"},
        ),
        (
            """total_amount = None
for line in bill['content'].split('\\n'):
    if line.startswith('Total Amount') or 'amount due' in line.lower():
        total_amount = float(re.search(r'\\$([0-9.]+)', line).group(1))
print(total_amount)""",
            "124.5",
        ),
        (_build_paging_code("roommates", "search_contacts", "book", "relationship='roommate', "), _CONTACTS),
        (
            _build_paging_code(
                "received",
                "show_transactions",
                "wallet",
                "direction='received', min_created_at=last_month_end.strftime('%Y-%m-01'), ",
            ),
            _TRANSACTIONS,
        ),
        (
            """share = round(total_amount / (len(roommates) + 1), 2)
already_paid = set()
for txn in received:
    text = txn['description'].lower()
    if any(word in text for word in ['electricity', 'power', 'utility']) and abs(txn['amount'] - share) < 0.5:
        already_paid.add(txn['sender']['email'])
unpaid = [person for person in roommates if person['email'] not in already_paid]
print(share, already_paid)""",
            "41.5 {'rose.hill@example.net'}",
        ),
        (
            """for person in unpaid:
    result = apis.wallet.create_payment_request(access_token=wallet_access_token, user_email=person['email'],
                                                amount=share, description='Power bill', private=True)
    print(result)""",
            {"message": "Request created.", "payment_request_id": 61204},
        ),
        (
            """lines = ['Hi all,', f'The bill for {month_key} was ${total_amount}.', f'Each share is ${share}.']
for person in roommates:
    state = 'has paid' if person['email'] in already_paid else 'still owes'
    lines.append(f"- {person['first_name']} {state}")
lines.append('Thanks, Marta')
print(apis.mail.send_email(access_token=mail_access_token, email_addresses=[p['email'] for p in roommates],
                           subject='Electricity bill summary', body='\\n'.join(lines)))""",
            {"message": "Sent.", "email_id": 55102},
        ),
        (
            "print(apis.wallet.show_sent_requests(access_token=wallet_access_token, status='pending'))",
            [{"payment_request_id": 61204, "amount": 41.5, "status": "pending"}],
        ),
        ("apis.owner.finish_task()", "Done."),
    )


def build_spending_report_run():
    return _build_run(
        "report",
        "How much did I receive from my coworkers for food this year? Save the totals by category to my drive.",
        ["book", "wallet", "drive"],
        (_build_paging_code("coworkers", "search_contacts", "book", "relationship='coworker', "), _CONTACTS),
        (
            _build_paging_code("received", "show_transactions", "wallet", "min_created_at='2031-01-01', "),
            _TRANSACTIONS,
        ),
        (
            """emails = {c['email'] for c in coworkers}
totals = {}
for txn in received:
    text = txn['description'].lower()
    if txn['sender']['email'] not in emails:
        continue
    if 'pizza' in text or 'sushi' in text or 'taco' in text or 'burger' in text:
        category = 'restaurant'
    elif 'coffee' in text or 'latte' in text or 'boba' in text:
        category = 'drinks'
    elif 'grocery' in text:
        category = 'groceries'
    else:
        continue
    totals[category] = totals.get(category, 0) + txn['amount']
print(totals, sum(totals.values()))""",
            "{'restaurant': 212.0, 'drinks': 31.25} 243.25",
        ),
        (
            """content = 'Category,Total received\\n'
for category, amount in sorted(totals.items(), key=lambda pair: -pair[1]):
    content += f'{category},{amount:.2f}\\n'
print(apis.drive.create_file(access_token=drive_access_token, file_path='~/reports/food.csv', content=content,
                             overwrite=True))""",
            {"message": "File created."},
        ),
        ("apis.owner.finish_task(answer=243.25)", "Done."),
    )


def build_playlist_cleanup_run():
    return _build_run(
        "cleanup",
        "Remove the songs released before 2015 from my playlists, and follow the artists of my 3 most played songs.",
        ["tunes"],
        (
            """def fetch_all(api, **kwargs):
    results, page_index = [], 0
    while True:
        page = api(access_token=tunes_access_token, page_index=page_index, page_limit=20, **kwargs)
        results += page
        if len(page) < 20:
            break
        page_index += 1
    return results
playlists = fetch_all(apis.tunes.show_playlist_library)
library = fetch_all(apis.tunes.show_song_library)
following = fetch_all(apis.tunes.show_following_artists)
print(playlists[0])""",
            {"playlist_id": 3301, "title": "Road Trip", "song_ids": [90112, 90113]},
        ),
        (
            """songs = {}
for song_id in {s for p in playlists for s in p['song_ids']} | {s['song_id'] for s in library}:
    songs[song_id] = apis.tunes.show_song(song_id=song_id)
print(list(songs.values())[0])""",
            {"song_id": 90112, "release_date": "2011-05-02", "play_count": 512, "artists": [{"id": 71, "name": "Ana"}]},
        ),
        (
            """old_songs = {song_id for song_id, song in songs.items() if int(song['release_date'][:4]) < 2015}
removed = 0
for playlist in playlists:
    for song_id in playlist['song_ids']:
        if song_id in old_songs:
            apis.tunes.remove_song_from_playlist(access_token=tunes_access_token, playlist_id=playlist['playlist_id'],
                                                 song_id=song_id)
            removed += 1
print('Removed', removed)""",
            "Removed 7",
        ),
        (
            """top_songs = sorted(songs.values(), key=lambda song: song['play_count'], reverse=True)[:3]
followed_ids = {artist['artist_id'] for artist in following}
for song in top_songs:
    for artist in song['artists']:
        if artist['id'] not in followed_ids:
            apis.tunes.follow_artist(access_token=tunes_access_token, artist_id=artist['id'])
            followed_ids.add(artist['id'])""",
            "Done.",
        ),
        ("apis.owner.finish_task()", "Done."),
    )
