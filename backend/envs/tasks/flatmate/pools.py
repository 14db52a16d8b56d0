"""The words that cases are made of, all model-written.

Post ids, slots, areas and templates are divided among the splits, which share none of them.
"""

from rollboard.backend.core.episodes import Split

SEEDS_PER_SPLIT = 10_000
SPLITS: tuple[Split, ...] = ("train", "validation", "held_out")

# Short, since a small model pays for every token that it copies.
POST_IDS = tuple(f"p{number}" for number in range(10, 100))
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_HOURS = ("9am", "10am", "11am", "12pm", *(f"{hour}pm" for hour in range(1, 9)))
# Splits are assigned in a cycle of six, so with seven days each gets every day and hour, in other pairs.
SLOTS = tuple(f"{day} {hour}" for hour in _HOURS for day in _DAYS)
AREAS = tuple(
    f"{first} {second}"
    for first in ("Mill", "Rose", "Oak", "King", "River", "Stone")
    for second in ("Park", "Hill", "Green", "Cross", "Bridge")
)
DIETS = ("vegetarian", "vegan", "halal", "kosher", "pescatarian")
OCCUPATIONS = ("nurse", "teacher", "student", "designer", "chef", "lawyer", "driver", "chemist")

# A field's templates take its value. Only "accept" and "choose" repeat a slot or a post.
_TEMPLATES = {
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
TEMPLATES = {topic: tuple(templates.split("|")) for topic, templates in _TEMPLATES.items()}


def split_for_seed(seed: int) -> Split:
    """Return the split that a seed's range stands for, since a reset carries no split."""
    return SPLITS[seed // SEEDS_PER_SPLIT % len(SPLITS)]
