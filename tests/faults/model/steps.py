"""Drawing a history: a list of steps, each the name of a method of `Player` and its arguments."""

from random import Random

TYPES = ["upload", "lfs_object"]
NAMES = ["upload/a", "upload/a/b", "upload/ab", "lfs_object/é"]
SELECTORS = [*TYPES, "upload/a", "upload/a/b"]
CONTENTS = {"empty": b"", "one": b"one", "two": b"two", "long": b"three" * 1000}
ROLES = ["primary", "secondary"]


def history(seed, rounds):
    """Each round has every kind of event once, in a random order, with requests in between."""
    random = Random(seed)
    steps = [("put", name, "one") for name in NAMES]
    for _ in range(rounds):
        for event in _events(random):
            steps += [*_requests(random, 4), event]
    return steps


def _events(random):
    events = [
        ("damage", random.choice(ROLES), random.randrange(len(NAMES)), random.choice(["flip", "remove"])),
        random.choice([("restart_primary",), ("without_secondary", _requests(random, 6))]),
        ("promote", random.random() < 0.6),
        ("force_promotion", _requests(random, 5), _requests(random, 3)),
        ("back_up", "primary"),
        ("back_up", "secondary"),
        ("restore_primary", random.randrange(3), random.choice([[], _requests(random, 4)])),
        ("restore_secondary", random.randrange(3)),
        ("return_stranded", random.choice([None, None, *NAMES])),
        ("discard_stranded", random.choice([None, *NAMES])),
        ("prune",),
    ]
    random.shuffle(events)
    # A promotion outdates the backups, so each site's is put between its restore and the promotion before that.
    for role in ROLES:
        restore = next(event for event in events if event[0] == f"restore_{role}")
        events.remove(backup := ("back_up", role))
        promotions = [n for n, event in enumerate(events[: events.index(restore)]) if "promot" in event[0]]
        events.insert(random.randint(max(promotions, default=-1) + 1, events.index(restore)), backup)
    return events


def _requests(random, most):
    """Those that need only the primary."""

    def selectors():
        return random.sample(SELECTORS, random.choice([0, 0, 1, 1, 2]))

    def request():
        name = random.choice(NAMES)
        weights = {
            ("put", name, random.choice([*CONTENTS])): 8,
            ("delete", name): 3,
            ("undelete", name, random.choice([0, 0, 1]), random.random() < 0.7): 4,
            ("filter", tuple(selectors()), tuple(selectors())): 1.5,
            ("filter", (), ()): 1,
            ("switch", random.choice(TYPES), random.random() < 0.65): 1.5,
            ("prune",): 1,
        }
        return random.choices([*weights], [*weights.values()])[0]

    return [request() for _ in range(random.randint(1, most))]
