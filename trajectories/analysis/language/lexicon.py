"""English word lists for actions and interfaces. Written for this project; not specific to any tool or site."""

from itertools import permutations

from trajectories.analysis.language.words import make_word_set

READ = "read"

# A verb may belong to several actions. "turn+off" is a verb with a particle somewhere after it.
VERBS = {
    READ: """
        analyse analyze catch+up explore group rank recommend research sort suggest total browse calculate check
        compare compute count describe determine display estimate examine explain fetch find figure gather get give
        go grab identify inspect list load locate look lookup measure name navigate open provide pull query read
        remind retrieve scan search see show summarise summarize sum tell track+down verify view visit work+out
    """,
    "create": """
        add announce append ask book compose create draft file generate insert log make open+new organise organize
        post promote publish put raise+ticket record register repost crosspost reserve schedule set+up share start
        submit upload write advertise arrange prepare issue leave+note leave+comment leave+message re+post
        open+case open+claim open+complaint open+dispute open+incident open+ticket
    """,
    "send": """
        answer announce ask dm drop email forward inform let+know mail message notify ping post reply respond send
        share tell+him tell+her tell+them text write comment contact
    """,
    "update": """
        adjust alter amend attach change configure correct edit enter fix flag make mark modify move override patch
        put redirect reflect rename replace reroute reschedule reset revise set swap switch update upgrade downgrade
        rewrite refactor convert migrate bump postpone delay defer push+back bring+forward
    """,
    "delete": """
        clear delete destroy discard drop+from erase get+rid kick purge remove revoke scrap take+down take+off
        take+out throw+away trash uninstall unlink wipe withdraw retract dismiss unassign ban expel prune detach
    """,
    "cancel": "abort call+off cancel terminate void stop scrap",
    "close": "close finish resolve shut complete end",
    "reopen": "reopen reinstate restore recover undo revert unarchive undelete uncancel rollback roll+back",
    "archive": "archive",
    "join": """
        add hand assign bring enrol enroll give+access give+role grant include invite join onboard get+into put+in
    """,
    "leave": "leave+group leave+channel leave+project leave+team quit",
    "enable": "activate enable reactivate resume switch+on turn+on unblock unlock unmute unhide",
    "disable": "block deactivate disable hide lock mute pause suspend switch+off turn+off freeze put+hold",
    "toggle": "toggle",
    "follow": "follow+user subscribe watch+thread",
    "unfollow": "unfollow unsubscribe unwatch",
    "like": "bookmark favorite favourite pin star thumb+up upvote",
    "dislike": "dislike downvote thumb+down unlike unpin unstar",
    "rate": "grade rate review score give+star leave+star leave+review",
    "approve": "accept approve authorise authorize sign+off",
    "reject": "decline deny refuse reject",
    "pay": "pay reimburse remit repay send settle top+up transfer wire give+back refund return",
    "refund": "refund reimburse return send+back give+back get+back",
    "exchange": "exchange replace swap trade",
    "request": "request charge bill",
    "buy": "hire book buy checkout order purchase reorder reserve rent place+order",
    "sell": "sell",
    "increase": "boost double extend increase raise",
    "decrease": "cut decrease discount halve lower reduce shorten",
    "copy": "back+up backup clone copy duplicate fork",
    "export": "download export print save",
    "import": "import upload",
    "merge": "combine merge",
    "split": "divide separate split",
    "move": "move relocate transfer",
    "escalate": "escalate hand+over transfer",
    "report": "report",
    "run": "build compile deploy execute install launch play reboot release restart run ship start test",
}

_OPPOSITE_PAIRS = """
    create/delete create/cancel join/delete join/leave enable/disable follow/unfollow like/dislike approve/reject
    increase/decrease buy/sell buy/cancel buy/refund close/reopen cancel/reopen delete/reopen archive/reopen
    export/import merge/split pay/request send/delete
"""
OPPOSITE_ACTIONS = frozenset(frozenset(pair.split("/")) for pair in _OPPOSITE_PAIRS.split())

# Word pairs that reverse a comparison or a sort order.
_ANTONYM_PAIRS = """
    before/after most/least more/less more/fewer over/under above/below earlier/later earliest/latest oldest/newest
    oldest/latest first/last highest/lowest higher/lower largest/smallest larger/smaller biggest/smallest best/worst
    longest/shortest longer/shorter older/newer top/bottom maximum/minimum ascending/descending increase/decrease
"""
ORDERING_ANTONYMS = [
    (first, second) for pair in _ANTONYM_PAIRS.split() for first, second in permutations(pair.split("/"))
]

# These describe almost any write, so they hardly distinguish writes.
GENERIC_ACTIONS = frozenset({"create", "update", "send", "join"})

DESTRUCTIVE_ACTIONS = frozenset({"delete", "cancel", "close", "archive", "disable"})

# These describe how a write is performed or paid for, so they are compatible with any write.
AUXILIARY_ACTIONS = make_word_set("increase decrease move exchange enable disable toggle pay buy refund request")

# A word outside the lexicon is parsed as a verb if it starts a clause and one of these follows.
OBJECT_START_WORDS = make_word_set("""
    the a an my our your his her their its all each every everything this that these those it them him me us any
    some
""")

# In a tool's name these may be nouns: `order_status` and `file_read` are reads.
NOUN_OR_VERB = make_word_set("""
    order book file post message comment review report request schedule transfer record log test build email mail
    text bill rate ship issue contact draft release refund charge export import checkout note star run
""")
INFORMATION_NOUNS = make_word_set("""
    status detail details info information history balance summary forecast count stats statistics result results
    price prices options availability metadata
""")

NEGATIONS = make_word_set("not never don't dont doesn't shouldn't mustn't won't cannot can't without avoid")

QUESTION_WORDS = make_word_set("what what's which who who's whom whose when where where's why how whether")

# After one of these, or at the start of a clause, a word is read as a verb.
PRE_VERB_WORDS = make_word_set("""
    please pls kindly to and then or also just now first next finally so but you can could would will should must
    let's i'll we'll don't not never only help me simply instead otherwise
""")

# Words of static interface labels. A label with none of these and no verb may be user data.
INTERFACE_WORDS = make_word_set("""
    about access account action activity address admin administration advanced alert all analytics apply back
    billing board branch calendar cart catalog catalogue category checkout column comment commit configuration
    confirm contact content continue contributor customer dashboard detail direction document draft dropdown event
    explore file filter folder forum general go graph group help history home inbox information integration
    inventory invoice issue item label library login logout manage management map marketing member menu merge
    message milestone more new next notification ok option order overview page payment people permission post
    preference previous privacy product profile project report repository request review role sale save search
    security select setting shipment sign sort statistic status store subscription summary support system tag task
    team template ticket toggle tool transaction user wiki wishlist yes
""")

# Words that report a state. Other values of a status field need independent runs to agree on them.
STATE_WORDS = make_word_set("""
    absent accepted active approved archived assigned available blocked booked canceled cancelled closed complete
    completed confirmed connected created declined deleted delivered denied disabled disconnected done draft due
    enabled error exchange expired failed failure false finished granted held hold in inactive invalid loan locked
    merged missing modified new no none not of off ok on open out overdue paid passed paused pending poor processed
    processing progress published queued ready received refunded rejected requested reserved resolved return
    returned running scheduled sent service shipped stock stopped submitted succeeded success successful suspended
    true unavailable unlocked unpaid updated valid verified waiting yes
""")
