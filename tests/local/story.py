"""A generated chat about a voyage, with facts planted in the user's and in the assistant's messages."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Fact:
    sentence: str
    # What a request must hold for the fact to count as there. It occurs nowhere else in the chat.
    mark: str


USERS_FACTS = [
    Fact("My boat is called the Marigold.", "Marigold"),
    Fact("I am allergic to shellfish.", "shellfish"),
    Fact("My budget for the whole trip is 7400 euros.", "7400"),
    Fact("I must be back home by the ninth of October.", "October"),
    Fact("My dog is coming along, and she is a greyhound.", "greyhound"),
    Fact("The mast is 1375 centimetres tall.", "1375"),
]
ASSISTANTS_FACTS = [
    Fact("Your berth in the first harbour is number 6052.", "6052"),
    Fact("I recommend the northern route through the Caledonian Canal.", "Caledonian"),
    Fact("The spare impeller you need is part KX-318.", "KX-318"),
    Fact("We agreed to leave on a Thursday.", "Thursday"),
    Fact("The insurance will cost you 935 euros.", "935"),
    Fact("Your best place to refuel is Stornoway.", "Stornoway"),
]
# One pair of facts is planted in so many turns.
SPACING = 6

TIMES = ["This morning", "Yesterday", "After lunch", "Last night", "Around noon", "Before dawn", "Later on"]
CHORES = [
    "I scrubbed the deck", "I checked the rigging", "we mended the mainsail", "I cleaned the galley",
    "we sorted the charts", "I greased the winches", "we painted the hull", "I tested the radio",
    "we filled the water tank", "I coiled the ropes", "we aired the cabin", "I polished the compass",
]
REMARKS = [
    "and it took longer than I had hoped", "while the rain kept falling", "although the wind was cold",
    "and the neighbours came over to watch", "which was easier than it looked", "until my hands were sore",
    "while gulls circled over the pier", "and then I had a cup of tea",
]
QUESTIONS = [
    "What should I pack for cold weather?", "How do I keep food fresh on board?", "How can I avoid seasickness?",
    "What is a good knot for mooring?", "How do I read a tide table?", "What should be in a first aid kit?",
    "How do I anchor in a crowded bay?", "What do I do in thick fog?", "How can I save battery power?",
]
RUSSIAN_CHORES = [
    "мы долго чинили старый парус", "я проверял снасти и якорную цепь", "пришлось отмывать палубу от соли",
    "соседи принесли свежую рыбу", "мы разбирали морские карты", "начался сильный холодный дождь",
]


def planted(facts: list[Fact], turn: int, offset: int) -> Fact | None:
    index, rest = divmod(turn - offset, SPACING)
    return facts[index] if rest == 0 and 0 <= index < len(facts) else None


def users_message(turn: int) -> str:
    rng = random.Random(turn)
    sentences = [f"{rng.choice(TIMES)} {rng.choice(CHORES)}, {rng.choice(REMARKS)}." for _ in range(11)]
    if fact := planted(USERS_FACTS, turn, 1):
        sentences.insert(rng.randrange(len(sentences)), fact.sentence)
    return " ".join([*sentences, rng.choice(QUESTIONS)])


def russian_message(turn: int) -> str:
    rng = random.Random(turn)
    return " ".join(f"В {rng.randrange(5, 21)} часов {rng.choice(RUSSIAN_CHORES)}." for _ in range(12))


def assistants_message(turn: int, reply: str) -> str:
    """The model's own reply. A model this small states no fact on request, so the client adds the planted one."""
    fact = planted(ASSISTANTS_FACTS, turn, 2)
    return f"{fact.sentence if fact else ''} {reply.strip()}".strip() or "Noted."
