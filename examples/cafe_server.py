"""An OpenEnv server: make a customer's drink in three moves. Only the last one is paid.

pip install openenv      # In a virtual environment of its own
python cafe_server.py    # Then: rollboard train 127.0.0.1:8000
"""

import argparse
import itertools
import random
from typing import Literal

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_app

DRINKS, EXTRAS = ("tea", "coffee"), ("milk", "sugar", "honey")
GREETINGS = ("", "Hi! ", "Hello. ", "Good morning. ", "Excuse me. ", "Hey there. ", "Afternoon. ")
REQUESTS = ("", "I'd like ", "Can I have ", "I'll take ", "Bring me ", "Just ")
WORDINGS = ("{drink} with {extra}", "a {drink}, with some {extra}", "{extra} in my {drink}")
ORDERS = list(itertools.product(DRINKS, EXTRAS, GREETINGS, REQUESTS, WORDINGS))
random.Random(0).shuffle(ORDERS)


class Move(Action):
    move: Literal["tea", "coffee", "milk", "sugar", "honey", "serve"]


class Counter(Observation):
    order: str
    cup: str
    success: bool


class Cafe(Environment):
    """Pour the drink, add the extra, then serve. A wrong move spoils the order."""

    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def reset(self, seed=None, **_):
        drink, extra, greeting, request, wording = ORDERS[(seed or 0) % len(ORDERS)]
        self.order = f"{greeting}{request}{wording.format(drink=drink, extra=extra)}."
        self.recipe, self.moves = [drink, extra, "serve"], []
        return Counter(order=self.order, cup="empty", success=False)

    def step(self, action, **_):
        self.moves.append(action.move)
        is_served, is_spoilt = self.moves == self.recipe, self.moves != self.recipe[: len(self.moves)]
        return Counter(
            order=self.order,
            cup=" and ".join(each for each in self.moves if each != "serve") or "empty",
            success=is_served,
            reward=float(is_served),
            done=is_served or is_spoilt,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, default=8000)
    app = create_app(Cafe, Move, Counter, max_concurrent_envs=32)
    uvicorn.run(app, host="127.0.0.1", port=parser.parse_args().port, log_level="warning")
