"""What cases are made of, all model-written. Each pool is dealt to the splits, which share no entry."""

from collections.abc import Sequence

from rollboard.backend.core.episodes import Split

SEEDS_PER_SPLIT = 10_000
SPLITS: tuple[Split, ...] = ("train", "validation", "held_out")
_DEAL: tuple[Split, ...] = ("train", "validation", "train", "held_out", "train", "held_out")

# Short, since a small model pays for every token that it copies.
POST_IDS = tuple(f"p{number}" for number in range(10, 100))
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_HOURS = ("9am", "10am", "11am", "12pm", *(f"{hour}pm" for hour in range(1, 9)))
# Seven days against a deal of six give every split every day and every hour, in other pairs.
SLOTS = tuple(f"{day} {hour}" for hour in _HOURS for day in _DAYS)
AREAS = tuple(
    f"{first} {second}"
    for first in ("Mill", "Rose", "Oak", "King", "River", "Stone")
    for second in ("Park", "Hill", "Green", "Cross", "Bridge")
)
DIETS = ("vegetarian", "vegan", "halal", "kosher", "pescatarian")
OCCUPATIONS = ("nurse", "teacher", "student", "designer", "chef", "lawyer", "driver", "chemist")

# A field's wordings take its value. Only "accept" and "choose" repeat a slot or a post.
_WORDINGS = {
    "buyer": "I need a room.|Any flats to share?|I'm looking for a flat.|Help me find a flat share."
    "|Hi, I want to move.|Hello, have you got a room?",
    "budget": "I can pay {}.|{} is my limit.|My budget is {}.|Nothing above {}.|Up to {} a month."
    "|I can afford {}.",
    "diet": "I'm {}.|My meals are {}.|I eat {} food.|I keep a {} kitchen.|My diet is {}.|I cook {}.",
    "areas": "I like {}.|{} would suit.|Ideally {}.|Somewhere in {}.|Try {}.|I'd live in {}.",
    "occupation": "I'm a {}.|By day I'm a {}.|I work as a {}.|My job: {}.|I'm a busy {}.|I trained as a {}.",
    "visit_availability": "I'm free {}.|{} is open for me.|I can visit {}.|I could come {}.|I have time {}."
    "|My diary is clear {}.",
    "accept": "Yes, {} works.|{} it is.|I confirm {}.|Good, put me down for {}.|{} suits me."
    "|Agreed, see you {}.",
    "decline": "I can't make that.|That clashes with work.|No, another time please.|Sadly I'm away then."
    "|That doesn't work.|I'm tied up at that hour.",
    "choose": "Let's pursue {}.|{} look best.|I pick {}.|Go ahead with {}.|I want to see {}."
    "|My favourites are {}.",
    "puzzled": "What do you need from me?|I don't follow.|Sorry, what now?|How does that help?"
    "|Can we move on?|I'm not sure what you mean.",
    "seller": "I have a room to let.|Can you list my flat?|I need a flatmate.|My spare room is empty."
    "|Hi, I want to post a room.|Hello, I'm after a lodger.",
    "area": "It's in {}.|You'll find it in {}.|The area is {}.|We live in {}.|It's near {}.|It's by {}.",
    "rent": "Rent is {}.|I'm asking {}.|It costs {}.|The room goes for {}.|{} a month.|I charge {}.",
    "dietary": "We eat {}.|Meals here are {}.|The kitchen is {}.|It's a {} home.|We cook {}.|Only {} food.",
    "occupation_requirement": "A {} is fine.|I'd welcome a {}.|I'd like a {}.|Best for a {}.|Ideally a {}."
    "|A {} would fit in.",
    "calendar_slots": "Come {}.|The door is open {}.|I can show it {}.|Viewings are {}.|I'm home {}."
    "|Drop by {}.",
}
WORDINGS = {topic: tuple(wordings.split("|")) for topic, wordings in _WORDINGS.items()}


def split_of(seed: int) -> Split:
    """A reset carries no split, so the seed's range stands for it."""
    return SPLITS[seed // SEEDS_PER_SPLIT % len(SPLITS)]


def dealt(pool: Sequence[str], split: Split) -> list[str]:
    return [entry for number, entry in enumerate(pool) if _DEAL[number % len(_DEAL)] == split]
