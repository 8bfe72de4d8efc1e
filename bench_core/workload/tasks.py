"""Tasks made from a seed, so that the right answer is known by construction."""

import json
import random
from collections.abc import Callable
from datetime import date, timedelta

from bench_core.workload.files import Item, ask

_FIRST = ("Ada", "Bruno", "Chen", "Dalia", "Emeka", "Freya", "Goran", "Hana", "Imran", "Jonas", "Keiko", "Lucia")
_LAST = ("Abara", "Berg", "Costa", "Dubois", "Eriksen", "Farouk", "Gupta", "Horvat", "Ito", "Jensen", "Kowalski")
_GOODS = ("kettle", "desk lamp", "backpack", "monitor", "blender", "rain jacket", "router", "office chair", "tent")
_OPENINGS = ("Hi,", "hello there", "Dear support team,", "Good morning -", "hey", "To whom it may concern:", "")
_ASIDES = ("Sorry for the typos.", "I tried calling twice.", "Hope you are well.", "pls answer soon!!", "")
_ORDERS = (
    "I ordered a {goods} on {day} (order {order}) and paid {amount}.",
    "about order {order}: the {goods} cost me {amount}, bought {day}, and it still isnt here",
    "On {day} you charged {amount} for a {goods}.\nThe order number is {order}.",
    "My {goods} came broken. ref {order} / placed {day} / total {amount}",
)
_DISTRACTIONS = (
    "My earlier order {order} was fine, this is not about that one.",
    "{name} from your team told me to write.",
    "> Spring sale! Free shipping above {amount}.",
    "Sent from my phone",
)
INTENTS = {
    "refund": ("I want my money back for the {goods}.", "Please pay me back, I have returned the {goods}.",
               "Can you reimburse me for the {goods}?"),
    "tracking": ("Where is my {goods}? It was due on Monday.", "Has the parcel with my {goods} left yet?",
                 "When will the {goods} arrive?"),
    "cancel": ("Please don't send the {goods}, I changed my mind.", "Stop my order for the {goods} before it ships.",
               "I ordered the {goods} by mistake, call it off."),
    "login": ("I forgot my password, so I can't look at the {goods}.", "Your site locked me out of my account.",
              "The sign-in code never reaches my phone."),
    "invoice": ("My accountant needs a receipt for the {goods}.", "Can you send the bill for the {goods} as a PDF?",
                "I need a tax document for the {goods} I bought."),
    "repair": ("The {goods} broke after a month. Can you fix it?", "Could a technician look at my faulty {goods}?",
               "I'd like to send in the {goods} to be mended."),
}  # fmt: skip
_VARIABLES = ("width", "height", "count", "price", "total", "speed", "size", "score", "weight", "offset")
_EXPRESSIONS = (
    ("{a} plus {b}", "{a} + {b}"),
    ("{a} minus {b}", "{a} - {b}"),
    ("{b} subtracted from {a}, then multiplied by {n}", "({a} - {b}) * {n}"),
    ("the product of {a} and {b}, plus {n}", "{a} * {b} + {n}"),
    ("the sum of {a} and {b}, divided by {n} with /", "({a} + {b}) / {n}"),
    ("the remainder when {a} is divided by {b}", "{a} % {b}"),
    ("whether {a} is greater than {b}", "{a} > {b}"),
    ("whether {a} is at most {b} plus {n}", "{a} <= {b} + {n}"),
    ("the largest of {a}, {b} and {n}, using max", "max({a}, {b}, {n})"),
    ("the smaller of {a} and {b}, using min", "min({a}, {b})"),
    ("the absolute difference of {a} and {b}, using abs", "abs({a} - {b})"),
    ("{a} times {n}, minus {b}", "{a} * {n} - {b}"),
)


def _order(rng: random.Random) -> dict[str, str]:
    day = date(2024, 1, 1) + timedelta(rng.randrange(730))
    return {
        "name": f"{rng.choice(_FIRST)} {rng.choice(_LAST)}",
        "goods": rng.choice(_GOODS),
        "order": f"{rng.choice('ABKMRX')}-{rng.randrange(10_000, 100_000)}",
        "amount": f"${rng.randrange(500, 90_000) / 100:.2f}",
        "day": day.strftime(rng.choice(("%Y-%m-%d", "%d %B %Y", "%B %d, %Y"))),
        "date": day.isoformat(),
    }


def _extraction(rng: random.Random) -> Item:
    order = _order(rng)
    body = [rng.choice(_ORDERS).format(**order), rng.choice(_ASIDES), rng.choice(_DISTRACTIONS).format(**_order(rng))]
    rng.shuffle(body)
    mail = "\n".join(
        filter(None, [rng.choice(_OPENINGS), *body, rng.choice(("Thanks,", "--", "Regards")), order["name"]])
    )
    answer = {
        "name": order["name"],
        "order": order["order"],
        "amount": float(order["amount"][1:]),
        "date": order["date"],
    }
    return ask(
        f"Mail:\n{mail}\n\nReply with only a JSON object for the order that this mail is about. Keys: "
        '"name" (the sender), "order" (its id), "amount" (a number), "date" (YYYY-MM-DD).',
        json.dumps(answer),
    )


def _routing(rng: random.Random) -> Item:
    intent = rng.choice(list(INTENTS))
    wish = rng.choice(INTENTS[intent]).format(goods=rng.choice(_GOODS))
    message = " ".join(filter(None, [rng.choice(_OPENINGS), wish, rng.choice(_ASIDES)]))
    labels = ", ".join(rng.sample(list(INTENTS), len(INTENTS)))
    return ask(
        f"Classify the customer's message as one of: {labels}.\n\nMessage: {message}\n\nGive only the label.", intent
    )


def _code(rng: random.Random) -> Item:
    a, b = rng.sample(_VARIABLES, 2)
    n = rng.randrange(2, 50)
    words, expression = (text.format(a=a, b=b, n=n) for text in rng.choice(_EXPRESSIONS))
    return ask(
        "Complete this Python function with one return statement. Reply with code only.\n\n"
        f'def compute({a}, {b}):\n    """Return {words}."""\n',
        f"return {expression}",
    )


def _puzzle(rng: random.Random) -> Item:
    crates, each, sold, shelves = (
        rng.randrange(11, 60),
        rng.randrange(7, 40),
        rng.randrange(20, 70),
        rng.randrange(3, 12),
    )
    return ask(
        f"A shop gets {crates} crates with {each} parts in each, and sells {sold} parts. It puts the rest on "
        f"{shelves} shelves, as evenly as it can. How many parts are on the fullest shelf? Think it through, then "
        "give the number."
    )


_SUBJECTS = """the tides; a bicycle's gears; bread; inflation; a rainbow; vaccines; the Roman roads; a hash table;
photosynthesis; jazz; earthquakes; a fridge; chess openings; bees; the printing press; sleep; glaciers; a compiler;
olive oil; lighthouses; the stock market; origami; satellites; coral reefs"""
_OPEN_QUESTIONS = (
    "Explain {subject} to a child.",
    "Write a short poem about {subject}.",
    "List three surprising facts about {subject}.",
    "Write two sentences in French about {subject}.",
    "Begin a detective story in which {subject} matters.",
    "What do people get wrong about {subject}?",
    "Write a Python function for {n} quiz questions on {subject}.",
    "Draft a mail that asks {name} for a talk on {subject}.",
    "I read {n} pages a day on {subject}. How many is that in {m} days? Show the steps.",
    "Give a JSON object with {n} tags for an article on {subject}.",
)


def _varied(rng: random.Random) -> Item:
    """Short, and open enough for a model's answer to have near ties."""
    subject, name = " ".join(rng.choice(_SUBJECTS.split(";")).split()), rng.choice(_FIRST)
    return ask(
        rng.choice(_OPEN_QUESTIONS).format(subject=subject, name=name, n=rng.randrange(3, 40), m=rng.randrange(5, 99))
    )


_MAKERS: dict[str, Callable[[random.Random], Item]] = {
    "extraction": _extraction,
    "routing": _routing,
    "code": _code,
    "puzzle": _puzzle,
    "varied": _varied,
}


def generate(task: str, count: int, seed: int) -> list[Item]:
    """Distinct items. A shorter list is the start of a longer one."""
    rng = random.Random(f"{task}/{seed}")
    items: dict[str, Item] = {}
    while len(items) < count:
        item = _MAKERS[task](rng)
        items.setdefault(item.text, item)
    return list(items.values())
